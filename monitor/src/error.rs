//! An error whose cause can be shown without its remedy.

use std::fmt;

#[derive(Debug)]
struct WithRemedy {
    cause: String,
    remedy: String,
}

pub fn with_remedy(cause: impl fmt::Display, remedy: impl fmt::Display) -> anyhow::Error {
    WithRemedy { cause: cause.to_string(), remedy: remedy.to_string() }.into()
}

/// One line, for a caller that has a remedy of its own.
pub fn cause(error: &anyhow::Error) -> String {
    if let Some(WithRemedy { cause, .. }) = error.downcast_ref() {
        return cause.clone();
    }
    // aya puts the verifier's whole log into its message.
    let text = format!("{error:#}");
    let line = text.lines().next().unwrap_or_default();
    line.split(". Verifier output").next().unwrap_or_default().into()
}

impl fmt::Display for WithRemedy {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}; {}", self.cause, self.remedy)
    }
}

impl std::error::Error for WithRemedy {}

#[test]
fn a_semicolon_in_the_cause_stays_there() {
    let error = with_remedy("cannot open /a; b", "run as root");
    assert_eq!(
        [cause(&error), error.to_string()],
        ["cannot open /a; b", "cannot open /a; b; run as root"]
    );
}
