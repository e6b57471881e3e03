//! Makes a watched process's text harmless to a terminal or a log.

use serde::Serialize;

/// Text from a watched process, made harmless to a terminal or a log.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if steers_a_terminal(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// JSON that is as harmless. serde escapes only the control characters that JSON forbids.
pub fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        if steers_a_terminal(character) {
            line += &format!("\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    Ok(line + "\n")
}

fn steers_a_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[test]
fn json_escapes_every_control_and_means_the_same() {
    let name = "é\u{1b}\u{7f}\u{9b}\\\u{202e}";
    let line = json_line(&name).unwrap();
    assert_eq!(line, "\"é\\u001b\\u007f\\u009b\\\\\\u202e\"\n");
    assert_eq!(serde_json::from_str::<String>(&line).unwrap(), name);
}
