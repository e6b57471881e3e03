//! Takes the terminal over, and gives it back however the program ends.

use super::paint::Theme;
use super::text::Line;
use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::prelude::CrosstermBackend;
use ratatui::text::Text;
use std::io::stdout;
use std::mem::ManuallyDrop;
use std::sync::Once;

pub struct Terminal {
    /// Its own drop would panic once the terminal has hung up.
    inner: ManuallyDrop<DefaultTerminal>,
    theme: Theme,
}

impl Terminal {
    pub fn take(theme: Theme) -> Result<Self> {
        let take = || {
            let inner = ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(stdout()))?);
            let terminal = Self { inner, theme };
            terminal::enable_raw_mode()?;
            execute!(stdout(), EnterAlternateScreen).map(|()| terminal)
        };
        // The message of a panic belongs on the screen that stays.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        take().context("cannot use the terminal; try --batch")
    }

    /// `compose` gets the width and the height, which are also returned.
    pub fn draw(
        &mut self,
        compose: impl FnOnce(usize, usize) -> Vec<Line>,
    ) -> Result<(usize, usize)> {
        let frame = self.inner.draw(|frame| {
            let area = frame.area();
            let lines = compose(area.width.into(), area.height.into());
            frame.render_widget(Text::from_iter(lines.iter().map(|it| self.theme.paint(it))), area);
        });
        let area = frame.context("cannot draw on the terminal")?.area;
        Ok((area.width.into(), area.height.into()))
    }

    /// The next frame is drawn in full, over whatever else has written here.
    pub fn forget(&mut self) -> Result<()> {
        let size = self.inner.size()?;
        Ok(self.inner.resize(size.into())?)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// Restores the terminal only once: a repeat would move the cursor back over a panic message.
fn restore() {
    static RESTORED: Once = Once::new();
    // If these fail, there is no terminal left to tell.
    RESTORED.call_once(|| {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(stdout(), LeaveAlternateScreen, cursor::Show);
    });
}

/// It runs itself again in a pseudo-terminal, to panic there.
#[test]
fn a_panic_on_any_thread_restores_the_screen_before_its_message() {
    const INSIDE: &str = "LOCKMON_TEST_BINARY";
    if std::env::var_os(INSIDE).is_some() {
        let _terminal = Terminal::take(Theme { colour: false, unicode: false }).unwrap();
        let _ = std::thread::spawn(|| panic!("on purpose")).join();
        std::process::exit(terminal::is_raw_mode_enabled().unwrap().into());
    }
    let line = format!("\"${INSIDE}\" --nocapture a_panic_on_any_thread");
    let mut script = std::process::Command::new("script");
    script.args(["-qec", &line, "/dev/null"]).env(INSIDE, std::env::current_exe().unwrap());
    let output = script.output().expect("needs `script`, from util-linux");
    let text = String::from_utf8_lossy(&output.stdout);
    let places = ["\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h", "on purpose"].map(|it| text.find(it));
    assert!(output.status.success() && places[0].is_some() && places.is_sorted(), "{text:?}");
}
