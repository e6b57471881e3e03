//! The arguments and the environment that a core's process was started with.
//!
//! On the first thread's stack lie the count of arguments, pointers to them, a null, pointers to the
//! variables, a null, and then the auxiliary vector, which the core also has as a note.

use super::elf::Read;
use super::notes::{Notes, word};

const MAX_STRINGS: usize = 4096;
const MAX_STRING_BYTES: usize = 4096;
/// The vector lies within this many bytes below the random ones that it points to.
const SEARCHED_BYTES: u64 = 1024;

#[derive(Default)]
pub struct Startup {
    pub arguments: Vec<String>,
    /// "NAME=value"
    pub variables: Vec<String>,
}

pub fn read(notes: &Notes, memory: Read) -> Option<Startup> {
    let start = notes.auxiliary(libc::AT_RANDOM)?.checked_sub(SEARCHED_BYTES)? & !7;
    let (near, first_pair) = (memory(start, SEARCHED_BYTES as usize), notes.auxv.get(..16)?);
    let vector = start + 8 * near.windows(16).step_by(8).rposition(|it| it == first_pair)? as u64;
    // Downwards from the null that ends the variables.
    let places = (2..).map_while(|index| vector.checked_sub(8 * index));
    let mut words = places.map_while(|at| word(&memory(at, 8), 0)).take(MAX_STRINGS);
    let text = |address: &u64| {
        let bytes = memory(*address, MAX_STRING_BYTES);
        String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default())
            .into_owned()
    };
    let variables = Vec::from_iter(words.by_ref().take_while(|it| *it != 0));
    // `unsetenv` leaves further nulls.
    let arguments = words.skip_while(|it| *it == 0).take_while(|it| *it > MAX_STRINGS as u64);
    let arguments = Vec::from_iter(arguments).iter().rev().map(text).collect();
    Some(Startup { arguments, variables: variables.iter().rev().map(text).collect() })
}
