//! Quantities and lists, as a sentence needs them.

use itertools::Itertools;
use std::fmt::Display;
use std::time::Duration;

/// About three figures, which is as much as any duration here can claim.
pub fn duration(span: Duration) -> String {
    let (seconds, whole) = (span.as_secs_f64(), span.as_secs());
    match span.as_micros() {
        0..1_000 => format!("{} us", span.as_micros()),
        1_000..100_000 => format!("{:.1} ms", seconds * 1e3),
        100_000..1_000_000 => format!("{} ms", span.as_millis()),
        _ if whole < 100 => format!("{seconds:.1} s"),
        _ if whole < 3600 => format!("{}m {}s", whole / 60, whole % 60),
        _ if whole < 48 * 3600 => format!("{}h {}m", whole / 3600, whole / 60 % 60),
        _ => format!("{}d {}h", whole / 86400, whole / 3600 % 24),
    }
}

pub fn seconds(value: f64) -> String {
    duration(Duration::try_from_secs_f64(value).unwrap_or_default())
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// "a, b and c", cut short after `most`.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter().map(|item| item.to_string()).collect_vec();
    if items.len() > most + 1 {
        let rest = items.drain(most..).count();
        items.push(format!("{rest} more"));
    }
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// ", for 12.0 s", or nothing where no time was seen to pass, as in a core.
pub fn lasting(value: f64) -> String {
    if value > 0.0 { format!(", for {}", seconds(value)) } else { String::new() }
}
