//! The only phrases with which a sentence may go on to name some other process.
//!
//! A user who asks the daemon gets each sentence only up to the first of them.

pub const CHILD: &str = "waiting for its child";
pub const CLIENT: &str = "it waits, through its client";
pub const DEBUGGER: &str = "stopped by a debugger,";
pub const DEPENDENCY: &str = "it cannot work without";
pub const PEER: &str = "whose peer is";
pub const POOL: &str = "request threads wait for";
pub const PREDECESSOR: &str = "it is to replace";
pub const SERVICE: &str = "it waits for";
pub const SHARER: &str = "shared with";

const ALL: [&str; 9] =
    [CHILD, CLIENT, DEBUGGER, DEPENDENCY, PREDECESSOR, PEER, POOL, SERVICE, SHARER];

/// Where the part of `text` starts that is about another process.
pub fn other_process_in(text: &str) -> Option<usize> {
    let ends = ALL.iter().filter_map(|phrase| Some(text.find(phrase)? + phrase.len()));
    ends.min().filter(|end| *end < text.len())
}

#[test]
fn only_what_names_another_process_is_cut() {
    let kept = |text: &'static str| &text[..other_process_in(text).unwrap_or(text.len())];
    assert_eq!(kept("reading a pipe shared with cat (7)"), "reading a pipe shared with");
    assert_eq!(kept("it waits, through its client a, for b (7)"), CLIENT);
    for own in ["2 threads wait for each other over a and b", CHILD] {
        assert_eq!(kept(own), own);
    }
}
