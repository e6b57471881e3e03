//! The two forms of a report: typed facts, and the text that they are rendered to.
//!
//! The engine, the rules and redaction work on `Typed`. Only `Text` can be saved or sent, and
//! nothing turns it back. Each report type is declared once, with its form as a parameter.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::fmt::Debug;
use std::hash::Hash;

pub trait Form: Clone + Debug + Default + Ord + Hash + 'static {
    /// A fact that becomes a name or a few words.
    type Phrase<T: Fact>: Fact;
    /// A fact that becomes a finding's sentences.
    type Sentences<T: Clone + Debug + Default>: Clone + Debug + Default;
    /// An identity, which becomes opaque text.
    type Id<T: Fact>: Fact;
}

pub trait Fact: Clone + Debug + Default + Ord + Hash + Serialize + DeserializeOwned {}

impl<T: Clone + Debug + Default + Ord + Hash + Serialize + DeserializeOwned> Fact for T {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Typed;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text;

impl Form for Typed {
    type Phrase<T: Fact> = T;
    type Sentences<T: Clone + Debug + Default> = T;
    type Id<T: Fact> = T;
}

impl Form for Text {
    type Phrase<T: Fact> = String;
    type Sentences<T: Clone + Debug + Default> = Wording;
    /// None in reports from the first release.
    type Id<T: Fact> = Option<String>;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wording {
    pub summary: String,
    pub advice: String,
    /// Sentences on the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub explanation: Vec<String>,
}
