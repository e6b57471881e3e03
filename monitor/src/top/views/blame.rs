//! The call sites behind the waiting.

use super::place;
use crate::render::types::SiteRow;
use crate::render::words;
use crate::top::link::{Link, RankBy};
use crate::top::picture::Picture;
use crate::top::sheet::{Cell, Column, Row, Sheet};
use crate::top::text::Tone;
use itertools::Itertools;

const COLUMNS: [Column; 6] = [
    Column::figure("SHARE"),
    Column::figure("TIME"),
    Column::figure("EVENTS").if_wide(),
    Column::name("LOCK"),
    Column::text("WORK").if_wide(),
    Column::text("CALL SITE"),
];

/// The samples of one lock whose innermost frames are the same.
pub struct Site<'a> {
    pub key: String,
    /// The heaviest first. Never empty.
    pub rows: Vec<&'a SiteRow>,
    pub seconds: f64,
    pub share: f64,
}

impl RankBy {
    pub fn next(self) -> Self {
        match self {
            Self::Caused => Self::Held,
            Self::Held => Self::Waited,
            Self::Waited => Self::Caused,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Caused => "Waiting caused, by where the holder let go",
            Self::Held => "Time held, by where the lock was taken",
            Self::Waited => "Waiting, by where the waiter was",
        }
    }

    pub fn rows(self, picture: &Picture) -> &[SiteRow] {
        picture.report.contention.as_ref().map_or(&[], |ranking| match self {
            Self::Caused => &ranking.blame,
            Self::Held => &ranking.holds,
            Self::Waited => &ranking.waiters,
        })
    }
}

/// The heaviest first.
pub fn sites<'a>(rows: impl IntoIterator<Item = &'a SiteRow>) -> Vec<Site<'a>> {
    let key = |row: &&SiteRow| format!("{} {}", row.lock, place(Some(&row.stack)));
    let sites = rows.into_iter().into_group_map_by(key).into_iter().map(|(key, rows)| Site {
        key,
        seconds: rows.iter().map(|row| row.seconds).sum(),
        share: rows.iter().map(|row| row.share).sum(),
        rows,
    });
    sites.sorted_by(|a, b| b.seconds.total_cmp(&a.seconds).then(a.key.cmp(&b.key))).collect()
}

pub fn sheet(picture: &Picture, basis: RankBy) -> Sheet {
    let rows = basis.rows(picture);
    let samples = rows.iter().fold(0, |sum, row| row.samples.saturating_add(sum));
    let empty = match basis {
        _ if picture.report.contention.is_none() => "No wait was timed, so there is no blame.",
        RankBy::Held => "No hold was timed. That takes deep tracing, or a daemon with a profile.",
        _ => "No wait has ended yet. The Waits view shows those that are under way.",
    };
    Sheet {
        caption: format!(
            "{}; estimated from {}",
            basis.words(),
            words::count(samples as usize, "sample")
        ),
        columns: COLUMNS.into(),
        rows: sites(rows).into_iter().map(|site| row(site, basis)).collect(),
        empty: empty.into(),
        is_tree: false,
    }
}

fn row(site: Site, basis: RankBy) -> Row {
    let activities = site.rows.iter().filter_map(|row| row.work.activity.as_ref()).unique();
    let events = site.rows.iter().fold(0, |sum, row| row.events.saturating_add(sum));
    let cells = vec![
        Cell::figure(site.share, format!("{:.0}%", site.share * 100.0)),
        Cell::seconds(Some(site.seconds)),
        Cell::count(events as usize),
        Cell::text(Tone::Name, &site.rows[0].lock),
        Cell::text(Tone::Plain, words::list(activities, 1)),
        Cell::text(Tone::Plain, place(Some(&site.rows[0].stack))),
    ];
    Row { link: Link::Site(basis, site.key.clone()), key: site.key, cells }
}
