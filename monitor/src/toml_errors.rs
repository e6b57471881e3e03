//! Turns the TOML parser's complaint into a line number and a likely fix.

use anyhow::{Error, anyhow};

const ALIKE: f64 = 0.8;

/// `page` is where the manual describes the file.
pub fn explain(text: &str, error: &toml::de::Error, page: &str) -> Error {
    let line = line(text, error.span().map_or(0, |span| span.start));
    let message = error.message().trim_end();
    // "unknown field `given`, expected one of `first`, `second`"
    let mut quoted = message.split('`').skip(1).step_by(2);
    let given = quoted.next().filter(|_| message.starts_with("unknown "));
    match given.and_then(|given| Some((given, nearest(given, quoted)?))) {
        Some((given, near)) => anyhow!("line {line}: `{given}` is unknown; did you mean `{near}`?"),
        None if message.contains("; ") => anyhow!("line {line}: {message}"),
        None => anyhow!("line {line}: {message}; see docs/{page}"),
    }
}

pub fn line(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    let scored = known.into_iter().map(|word| (strsim::jaro_winkler(&given, word), word));
    let alike = scored.filter(|(score, _)| *score >= ALIKE);
    alike.max_by(|one, other| one.0.total_cmp(&other.0)).map(|(_, word)| word)
}
