//! One range of a process's memory.

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// Encoded like `st_dev`.
    pub device: u64,
    pub inode: u64,
    pub executable: bool,
    pub shared: bool,
    /// As `maps` shows it, with bytes that are not UTF-8 replaced: a path, which may end in
    /// ` (deleted)`, a label such as `[heap]`, or nothing.
    pub path: String,
}

impl Mapping {
    pub fn file_name(&self) -> &str {
        self.path.trim_end_matches(" (deleted)").rsplit('/').next().unwrap_or_default()
    }
}
