//! Changes an input for libFuzzer, in ways that suit its format.
//!
//! libFuzzer's own changes insert and remove bytes, which few ELF files or JSON texts survive.

use super::{Random, mutate};
use serde_json::Value;

#[derive(Clone, Copy)]
pub enum Format {
    /// Its parts refer to each other by offset or address.
    Binary,
    /// One value on each line.
    Json,
}

/// One of libFuzzer's own changes, which leaves at most this many bytes.
pub type Plain<'a> = &'a dyn Fn(&mut Vec<u8>, usize);

pub fn change(format: Format, random: &mut Random, input: &mut Vec<u8>, most: usize, plain: Plain) {
    let is_changed = random.below(10) != 0
        && !input.is_empty()
        && match format {
            Format::Binary => {
                (0..1 << random.below(3)).for_each(|_| in_place(random, input, plain));
                true
            }
            Format::Json => one_line(random, input).is_some(),
        };
    if !is_changed {
        plain(input, most);
    }
    input.truncate(most);
}

fn in_place(random: &mut Random, input: &mut [u8], plain: Plain) {
    let (start, other) = (place(random, input), place(random, input));
    let end = input.len().min(start + (8 << random.below(4)));
    match random.below(5) {
        0 => mutate::field(random, &mut input[start..end]),
        // A pointer or an offset that is valid elsewhere makes loops and confuses types.
        1 => {
            let width = (4 << random.below(2)).min(input.len() - start.max(other));
            let within = (4 * random.below(2)).min(input.len() - start.max(other) - width);
            input.copy_within(other + within..other + within + width, start + within);
        }
        _ => {
            let mut part = input[start..end].to_vec();
            plain(&mut part, end - start);
            input[start..start + part.len()].copy_from_slice(&part);
        }
    }
}

/// The start of a word. Headers come first, and runs of zeros are mostly padding.
fn place(random: &mut Random, input: &[u8]) -> usize {
    let limit = input.len() >> random.pick(&[0, 0, 0, 2, 4]);
    let mut any = || random.below(limit) & !7;
    let is_used = |at: &usize| input[*at..].iter().take(16).any(|byte| *byte != 0);
    std::iter::repeat_with(&mut any).take(8).find(is_used).unwrap_or_else(any)
}

fn one_line(random: &mut Random, input: &mut Vec<u8>) -> Option<()> {
    let mut lines = Vec::from_iter(input.trim_ascii_end().split(|it| *it == b'\n').map(Vec::from));
    let index = random.below(lines.len());
    let mut value: Value = serde_json::from_slice(&lines[index]).ok()?;
    let mut places = Vec::new();
    find_places(&value, String::new(), &mut places);
    for _ in 0..1 << random.below(3) {
        let to = random.pick(&places);
        // Another field of the same name has a value that fits: another thread, lock or variant.
        let name = to.rsplit('/').next()?;
        let alike = Vec::from_iter(places.iter().filter(|it| it.rsplit('/').next() == Some(name)));
        let other = value.pointer(random.pick::<&String>(&alike)).cloned();
        match (value.pointer_mut(to), other) {
            (Some(old), Some(new)) if *old != new && random.below(2) == 0 => *old = new,
            (Some(old), _) => mutate::json_value(random, old),
            (None, _) => {}
        }
    }
    let new = value.to_string().into_bytes();
    match random.below(16) {
        0 => lines.insert(index, new),
        1 => drop(lines.remove(index)),
        _ => lines[index] = new,
    }
    *input = lines.join(&b'\n');
    Some(())
}

/// The JSON pointer of each value.
fn find_places(value: &Value, pointer: String, found: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        find_places(item, format!("{pointer}/{index}"), found);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        find_places(field, format!("{pointer}/{key}"), found);
    }
    found.push(pointer);
}
