//! What a blocked MPI call waits for. Whatever could not be proved is `None`.

use itertools::Itertools;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Of one call's requests, those that are listed. One unknown transfer stands for the rest.
pub const MAX_TRANSFERS: usize = 32;
/// A communicator whose members take more progressions than this is left without them.
const MAX_PROGRESSIONS: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Awaited {
    /// The sends and receives that have not completed. Empty for a collective.
    pub transfers: Vec<Transfer>,
    /// That of a collective.
    pub communicator: Option<Communicator>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Transfer {
    pub direction: Option<Direction>,
    /// A rank of `MPI_COMM_WORLD`.
    pub peer: Option<Selector>,
    pub tag: Option<Selector>,
    pub communicator: Option<Communicator>,
    /// It is one of the two halves of an `MPI_Sendrecv`, and which of them is over is unknown.
    pub may_be_over: bool,
    /// A message that has reached this receive from its peer, under another tag.
    pub arrived: Option<Arrival>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Send,
    Receive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Arrival {
    pub peer: u32,
    pub tag: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Communicator {
    /// It is `MPI_COMM_WORLD` itself, and not a duplicate.
    pub world: bool,
    /// As this rank's program named it.
    pub name: Option<String>,
    /// Ranks of `MPI_COMM_WORLD`, as ascending progressions: the first, the last and the step.
    pub members: Option<Vec<[u32; 3]>>,
}

/// A peer or a tag. In JSON it is a number, or "any".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Any,
    Exactly(u32),
}

impl Communicator {
    pub fn world() -> Self {
        Self { world: true, ..Self::default() }
    }

    pub fn of(name: Option<String>, ranks: Option<&[u32]>) -> Self {
        let members = ranks.map(progressions).filter(|it| it.len() <= MAX_PROGRESSIONS);
        Self { world: false, name, members }
    }

    /// Its members, in a run of `size` ranks. A damaged report cannot make them more than that.
    pub fn ranks(&self, size: u32) -> Option<impl Iterator<Item = u32> + use<>> {
        let all = || vec![[0, size.saturating_sub(1), 1]];
        let members = if self.world { all() } else { self.members.clone()? };
        let ranks = members.into_iter().flat_map(move |[first, last, step]| {
            (first..last.saturating_add(1).min(size)).step_by(step.max(1) as usize)
        });
        Some(ranks.take(size as usize))
    }

    /// Whether two ranks provably mean different communicators. Two duplicates look alike.
    pub fn differs_from(&self, other: &Self) -> bool {
        let members = self.members.as_ref().zip(other.members.as_ref());
        self.world != other.world || members.is_some_and(|(own, others)| own != others)
    }
}

fn progressions(ranks: &[u32]) -> Vec<[u32; 3]> {
    let mut found: Vec<[u32; 3]> = Vec::new();
    for rank in ranks.iter().copied().sorted().dedup() {
        match found.last_mut() {
            Some([first, last, step]) if first == last || rank - *last == *step => {
                (*step, *last) = (rank - *last, rank);
            }
            _ => found.push([rank, rank, 1]),
        }
    }
    found
}

impl Selector {
    pub fn number(self) -> Option<u32> {
        match self {
            Self::Any => None,
            Self::Exactly(number) => Some(number),
        }
    }

    pub fn accepts(self, number: u32) -> bool {
        self.number().is_none_or(|it| it == number)
    }
}

// The symbol helper's binary format does not describe itself, so it gets a plain option.
impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            _ if !serializer.is_human_readable() => self.number().serialize(serializer),
            Self::Any => serializer.serialize_str("any"),
            Self::Exactly(number) => serializer.serialize_u32(*number),
        }
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Json {
            Any,
            #[serde(untagged)]
            Number(u32),
        }
        if !deserializer.is_human_readable() {
            return Ok(Option::deserialize(deserializer)?.map_or(Self::Any, Self::Exactly));
        }
        Ok(match Json::deserialize(deserializer)? {
            Json::Any => Self::Any,
            Json::Number(number) => Self::Exactly(number),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_survive_being_folded() {
        let ranks = [9, 0, 2, 4, 5, 6, 20];
        let communicator = Communicator::of(None, Some(&ranks));
        assert_eq!(communicator.members, Some(vec![[0, 4, 2], [5, 6, 1], [9, 20, 11]]));
        assert_eq!(communicator.ranks(21).unwrap().collect_vec(), [0, 2, 4, 5, 6, 9, 20]);
    }

    #[test]
    fn damaged_members_stay_within_the_run() {
        let members = Some(vec![[0, u32::MAX, 0]; 3]);
        assert_eq!(Communicator { members, ..Default::default() }.ranks(4).unwrap().count(), 4);
    }
}
