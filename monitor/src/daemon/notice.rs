//! What may be said in public about an open finding.

use super::role::Role;
use monitor_core::report::finding::Kind;

#[derive(Clone, Debug)]
pub struct Notice {
    pub id: String,
    pub kind: Kind,
    pub role: Role,
    pub pid: u32,
    pub lock: String,
    pub function: String,
}

impl Notice {
    pub fn owner(&self) -> String {
        self.role.uid.map_or("unknown".into(), |uid| uid.to_string())
    }
}
