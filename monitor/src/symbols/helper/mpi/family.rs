//! The two binary interfaces of MPI libraries, and a send or receive in their terms.

use super::interpreter::Interpreter;
use crate::symbols::helper::queries;
use monitor_core::observation::ranks::Direction;

pub const ANY_TAG: i32 = -1;
pub const MPICH_WORLD: u64 = 0x4400_0000;
pub const MPICH_ANY_SOURCE: i32 = -2;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    /// Also Intel MPI, MVAPICH and Cray MPICH. A handle is an integer.
    Mpich,
    /// A handle is a pointer.
    OpenMpi { world: u64 },
}

/// As the program passed it to the library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Operation {
    pub direction: Option<Direction>,
    /// A rank of the communicator.
    pub peer: Option<i32>,
    pub tag: Option<i32>,
    pub communicator: Option<u64>,
    pub may_be_over: bool,
}

pub enum Request {
    Complete,
    Pending(Operation),
}

impl Family {
    /// None for a library with the standard interface of MPI 5, whose constants are others.
    pub fn of(interpreter: &mut Interpreter) -> Option<Self> {
        const WORLD: &str = "ompi_mpi_comm_world";
        let module = &interpreter.library.module;
        if module.definition(WORLD).is_some() {
            // The executable may have a copy, which is then the one in use.
            return Some(Self::OpenMpi {
                world: queries::lookup(interpreter.target, WORLD)?.address,
            });
        }
        // In the standard interface this callback is a constant, and not a function.
        module.definition("MPIR_Dup_fn").map(|_| Self::Mpich)
    }

    pub fn world(self) -> u64 {
        if let Self::OpenMpi { world } = self { world } else { MPICH_WORLD }
    }

    pub fn has_wide_handles(self) -> bool {
        self != Self::Mpich
    }

    pub fn any_source(self) -> i32 {
        if self == Self::Mpich { MPICH_ANY_SOURCE } else { -1 }
    }

    pub fn null_process(self) -> i32 {
        if self == Self::Mpich { -1 } else { -2 }
    }

    /// Where `MPI_SOURCE` is in a status. `MPI_TAG` follows it.
    pub fn status_source(self) -> u64 {
        if self == Self::Mpich { 8 } else { 0 }
    }
}

impl Operation {
    /// Whether nothing that is known of both differs.
    pub fn may_be(&self, other: &Self) -> bool {
        fn agree<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
            one.zip(other).is_none_or(|(one, other)| one == other)
        }
        agree(self.direction, other.direction)
            && agree(self.peer, other.peer)
            && agree(self.tag, other.tag)
            && agree(self.communicator, other.communicator)
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            direction: self.direction.or(other.direction),
            peer: self.peer.or(other.peer),
            tag: self.tag.or(other.tag),
            communicator: self.communicator.or(other.communicator),
            ..self
        }
    }
}
