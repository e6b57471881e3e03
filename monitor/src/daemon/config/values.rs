//! Values that are checked as they are read, so that a bad one is refused with its line.

use crate::daemon::role::RESERVED_TARGETS;
use crate::probes::Level;
use crate::units;
use anyhow::{Context, Error, Result, anyhow, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use std::path::PathBuf;
use std::time::Duration;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use toml::Value;

/// Declares a type that is made from the text of a string or a number.
macro_rules! checked {
    ($($name:ident($inner:ty) by $parse:expr;)+) => {$(
        #[derive(Deserialize)]
        #[serde(try_from = "Value")]
        pub struct $name(pub $inner);

        impl TryFrom<Value> for $name {
            type Error = Error;

            fn try_from(value: Value) -> Result<Self> {
                let text = text_of(value)?;
                $parse(&text).map(Self).map_err(|fix| anyhow!("`{text}` will not do; {fix}"))
            }
        }
    )+};
}

checked! {
    Name(String) by name;
    Pattern(String) by absolute_pattern;
    Unit(String) by unit;
    Account(u32) by account;
    Probes(Level) by level;
    Span(Duration) by units::duration;
    Budget(Option<f64>) by units::share_of_core;
    Size(u64) by size;
    Url(String) by url;
    Authorities(Vec<u8>) by authorities;
    Lead(Option<Duration>) by lead;
    Folder(Option<PathBuf>) by folder;
}

/// A program and its arguments, which no shell will split or expand. It may be empty.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct CommandLine(pub Vec<String>);

impl TryFrom<Value> for CommandLine {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        let words = value.try_into::<Vec<String>>().ok().filter(|words| {
            words.first().is_none_or(|it| it.starts_with('/') && it.trim_end() == it)
        });
        words.map(Self).context(
            "write the program's whole path and its arguments as a list, such as \
             [\"/usr/local/sbin/mail-owner\", \"--quiet\"]",
        )
    }
}

fn text_of(value: Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        other => Err(anyhow!("this is of type {}; write one value in quotes", other.type_str())),
    }
}

fn name(text: &str) -> Result<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-.".contains(it);
    ensure!(
        (1..=40).contains(&text.len()) && text.chars().all(is_plain),
        "use up to 40 letters, digits, dots, dashes and underscores"
    );
    ensure!(!RESERVED_TARGETS.contains(&text), "the monitor uses that name itself: choose another");
    Ok(text.into())
}

fn absolute_pattern(text: &str) -> Result<String> {
    ensure!(text.trim() == text, "remove the space around it");
    ensure!(text.starts_with(['/', '*']), "write a whole path, or \"*/{text}\"");
    Ok(text.into())
}

fn unit(text: &str) -> Result<String> {
    ensure!(
        [".service", ".scope", ".slice", "*"].iter().any(|ending| text.ends_with(ending)),
        "write the unit's whole name, such as \"{text}.service\""
    );
    Ok(text.into())
}

fn account(text: &str) -> Result<u32> {
    let by_name = || crate::process::accounts::uid(text);
    text.parse().ok().or_else(by_name).context("write an existing user's name, or a numeric ID")
}

fn level(text: &str) -> Result<Level> {
    Level::from_str(text, true).ok().context("write look, waits, locks or deep")
}

fn size(text: &str) -> Result<u64> {
    let units = [("KiB", 10), ("MiB", 20), ("GiB", 30)];
    let bytes = units.into_iter().find_map(|(unit, power)| {
        text.strip_suffix(unit)?.trim().parse::<u64>().ok()?.checked_mul(1 << power)
    });
    bytes
        .filter(|it| *it > 0)
        .context("write a whole number of KiB, MiB or GiB, such as \"100MiB\"")
}

fn lead(text: &str) -> Result<Option<Duration>> {
    let span = (!text.eq_ignore_ascii_case("off")).then(|| units::duration(text)).transpose();
    span.map_err(|fix| anyhow!("{fix}, or write \"off\""))
}

fn folder(text: &str) -> Result<Option<PathBuf>> {
    ensure!(text.trim() == text, "remove the space around it");
    ensure!(text.is_empty() || text.starts_with('/'), "write the folder's whole path");
    Ok((!text.is_empty()).then(|| text.into()))
}

fn url(text: &str) -> Result<String> {
    let uri = text.parse::<ureq::http::Uri>().ok().filter(|uri| uri.host().is_some());
    ensure!(
        matches!(uri.as_ref().and_then(|uri| uri.scheme_str()), Some("http" | "https")),
        "write it like \"http://alerts.example:9093\""
    );
    Ok(text.trim_end_matches('/').trim_end_matches("/api/v2/alerts").into())
}

fn authorities(path: &str) -> Result<Vec<u8>> {
    let pem = super::read_text(path.as_ref())?.into_bytes();
    CertificateDer::from_pem_slice(&pem).ok().context("name a file of PEM certificates")?;
    Ok(pem)
}
