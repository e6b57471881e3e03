//! `monitor incidents`

use super::output::{Printing, print};
use super::{Outcome, say};
use crate::daemon::incidents::{DEFAULT_FOLDER, Head, store, text};
use crate::render::escape::json_line;
use crate::render::html::Part;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// The one to show: its ID, its finding's ID, `last`, or a file. Without it, all are listed
    #[arg(value_name = "ID")]
    id: Option<String>,
    /// Where the daemon keeps them, or a copy of that folder
    #[arg(long, default_value = DEFAULT_FOLDER, value_name = "FOLDER")]
    state_dir: PathBuf,
    #[command(flatten)]
    printing: Printing,
}

pub fn run(Arguments { id, state_dir, printing }: Arguments) -> Outcome {
    let Some(id) = id else {
        ensure!(
            printing.html.is_none(),
            "a page shows one incident; name it, as in `monitor incidents last --html FILE`"
        );
        let heads = printing
            .prepare(Vec::from_iter(saved(&state_dir)?.into_iter().map(|(_, head)| head)))?;
        if heads.is_empty() && !printing.json {
            say(format!("no incident in {}", state_dir.display()));
        }
        let list = if printing.json { json_line(&heads)? } else { text::list(&heads) };
        return print(&list).map(|()| false);
    };
    let is_file = id.contains(['/', '.']);
    let incident = store::load(&if is_file { id.into() } else { find(&id, &state_dir)? })?;
    let incident = printing.prepare(incident)?;
    printing.save_page(&[Part {
        report: &incident.report,
        heading: text::heading(&incident.head),
        history: &incident.history,
    }])?;
    if printing.json {
        print(&json_line(&incident)?)?;
    } else {
        print(&text::render(&incident, printing.threads))?;
    }
    Ok(false)
}

/// The latest that fits.
pub(super) fn find(id: &str, folder: &Path) -> Result<PathBuf> {
    let fits = |head: &Head| id == "last" || head.id == id || head.finding == id;
    let found = saved(folder)?.into_iter().rfind(|(_, head)| fits(head));
    found.map(|(path, _)| path).with_context(|| {
        format!(
            "there is no incident {id} in {}; list them with `monitor incidents`",
            folder.display()
        )
    })
}

/// One bad file does not hide the others.
fn saved(folder: &Path) -> Result<Vec<(PathBuf, Head)>> {
    let paths = store::list(folder).map_err(|error| {
        anyhow!("cannot read {}: {error}; run as root, or give --state-dir", folder.display())
    })?;
    let read = |path: PathBuf| {
        let head = store::load_head(&path).inspect_err(|error| say(format!("monitor: {error}")));
        Some((path, head.ok()?))
    };
    Ok(paths.into_iter().filter_map(read).collect())
}
