//! How to get from a frame's registers to its caller's.

/// How to compute the caller's registers at one address.
pub struct Rule {
    /// The canonical frame address: the stack pointer before the call.
    pub cfa: Cfa,
    pub registers: Vec<(u16, Saved)>,
    /// The kernel built this frame, and the "caller" was interrupted.
    pub signal: bool,
}

pub enum Cfa {
    Register(u16, i64),
    Expression(Vec<u8>),
}

/// Offsets are from the canonical frame address.
pub enum Saved {
    Undefined,
    AtOffset(i64),
    IsOffset(i64),
    InRegister(u16),
    AtExpression(Vec<u8>),
    IsExpression(Vec<u8>),
}

impl Rule {
    pub fn saved(&self, register: u16) -> Option<&Saved> {
        let (_, saved) = self.registers.iter().find(|(number, _)| *number == register)?;
        Some(saved).filter(|saved| !matches!(saved, Saved::Undefined))
    }
}
