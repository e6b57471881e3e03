//! The names that the kernel keeps for threads.

/// In bytes.
const MAX_LENGTH: usize = 15;

/// Whether `name` is what the kernel would keep of `whole`.
pub fn is_cut_from(name: &str, whole: &str) -> bool {
    // The cut may fall within a character.
    let kept = whole.as_bytes().get(..MAX_LENGTH);
    kept.is_some_and(|kept| String::from_utf8_lossy(kept) == name)
}

/// Whether it is long enough to have been cut.
pub fn may_be_cut(name: &str) -> bool {
    name.len() >= MAX_LENGTH
}

#[test]
fn only_a_name_of_full_length_is_a_cut_one() {
    assert!(is_cut_from("finalize_mismat", "finalize_mismatch"));
    assert!(is_cut_from("simulation_v2_\u{fffd}", "simulation_v2_été"));
    assert!(!is_cut_from("finalize", "finalize_mismatch"));
}
