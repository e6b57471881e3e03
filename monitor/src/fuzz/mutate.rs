//! Ways to damage an input that leave most of it sound.

use super::Random;
use serde_json::{Value, json};

/// Parted by `|`.
const TOKENS: &str =
    "| |\n|\t|\0|-|+|.|,|:|=|/|*|?|[|]|{|}|(|)|<|>|\"|'|\\|#|é|\u{202e}|\u{1b}[2J|💥";
const NUMBERS: &str = "0|1|-1|2|8|16|255|256|65535|65536|4194304|2147483647|2147483648|4294967295|\
    4294967296|9223372036854775807|18446744073709551615|18446744073709551616|ffffffffffffffff|\
    0.0|1e-320|1e308|-1e308|inf|nan";

/// Replaces numbers and pieces with awkward ones, and with pieces of the `others`.
pub fn text(random: &mut Random, seed: &[u8], others: &[&str]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..=random.below(3) {
        let start = random.below(bytes.len() + 1);
        let end = bytes.len().min(start + random.below(8));
        let (place, new) = match random.below(8) {
            0 => (start..end, vec![random.word() as u8]),
            1 => (start..end, bytes[start..end].repeat(random.below(200))),
            2 => (start..bytes.len(), Vec::new()),
            3 => (start..end, one_of(random, TOKENS).into()),
            4 => {
                let other = random.pick(others).as_bytes();
                let piece = other.iter().skip(random.below(other.len())).take(random.below(60));
                (start..start, piece.copied().collect())
            }
            _ => {
                let start =
                    start + bytes[start..].iter().take_while(|it| !it.is_ascii_digit()).count();
                let digits = bytes[start..].iter().take_while(|it| it.is_ascii_digit()).count();
                (start..start + digits, one_of(random, NUMBERS).into())
            }
        };
        bytes.splice(place, new);
    }
    bytes
}

/// Overwrites a few fields, so that offsets into the rest stay true.
pub fn binary(random: &mut Random, bytes: &mut [u8]) {
    (0..1 << random.below(5)).for_each(|_| field(random, bytes));
}

/// Overwrites one field with an awkward number.
pub fn field(random: &mut Random, bytes: &mut [u8]) {
    let width = 1 << random.below(4);
    let start = random.below(bytes.len()) / width * width;
    let value = number(random) >> (8 * (8 - width) * random.below(2));
    bytes[start..].iter_mut().zip(value.to_le_bytes()).take(width).for_each(|(to, it)| *to = it);
}

pub fn number(random: &mut Random) -> u64 {
    match random.below(4) {
        0 => random.below(20) as u64,
        1 => (1u64 << random.below(64)).wrapping_sub(random.below(2) as u64),
        2 => u64::MAX - random.below(20) as u64,
        _ => random.word(),
    }
}

/// Changes about one value in `rarity`, mostly to another of its type.
pub fn json(random: &mut Random, value: &mut Value, rarity: usize) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| json(random, it, rarity)),
        Value::Object(fields) => fields.values_mut().for_each(|it| json(random, it, rarity)),
        _ => {}
    }
    if random.below(rarity) == 0 {
        json_value(random, value);
    }
}

/// Changes this value itself.
pub fn json_value(random: &mut Random, value: &mut Value) {
    match value {
        Value::Bool(flag) => *flag ^= true,
        Value::Number(it) if it.is_f64() => {
            *value = json!(random.pick(&[0.0, -1.0, 1e-320, 1e19, 1e308]))
        }
        Value::Number(_) => *value = json!(number(random) >> random.pick(&[0, 32, 32, 32, 62])),
        Value::String(old) => {
            *old = String::from_utf8_lossy(&text(random, old.as_bytes(), &[TOKENS])).into();
        }
        Value::Array(items) if random.below(2) == 0 => items.truncate(random.below(items.len())),
        Value::Array(items) => {
            let copies = items.iter().cycle().take(random.below(24)).cloned();
            *items = copies.collect();
        }
        _ => *value = Value::Null,
    }
}

fn one_of(random: &mut Random, choices: &'static str) -> &'static str {
    random.pick::<&str>(&Vec::from_iter(choices.split('|')))
}
