//! The loop that answers keys. It never waits for a target, a daemon or a disk.

use super::source::{Access, Update, Worker, saved};
use super::state::{Action, State};
use super::terminal::Terminal;
use super::views::View;
use super::{Options, Start, screen};
use crate::top::picture::Picture;
use crate::top::subject::Subject;
use anyhow::{Context, Result};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

/// How soon a signal is acted on.
const TICK: Duration = Duration::from_millis(100);
/// Inputs that may queue up while the terminal takes no output.
const BACKLOG: usize = 32;
/// The number of the worker for what was named on the command line.
const BASE: u32 = 0;

enum Input {
    Terminal(std::io::Result<Event>),
    /// With the number of its worker.
    Update(u32, Update),
    Message(String),
}

struct Session {
    state: State,
    access: Arc<dyn Access>,
    delay: Duration,
    inputs: SyncSender<Input>,
    /// The base one, then the one for what was opened from the list.
    workers: Vec<Worker>,
    opened: u32,
}

pub fn run(
    start: Start,
    access: Arc<dyn Access>,
    options: Options,
    stop: &AtomicBool,
) -> Result<()> {
    let (inputs, queue) = mpsc::sync_channel(BACKLOG);
    let (picture, subject) = match start {
        Start::Saved(picture) => (*picture, None),
        Start::Live(it) => (Picture { title: it.words(), ..Picture::default() }, Some(it)),
    };
    let view = if subject == Some(Subject::Node) { Some(View::Node) } else { options.view };
    let (state, delay) = (State::new(picture, view), options.delay);
    let mut session = Session { state, access, delay, inputs, workers: Vec::new(), opened: BASE };
    subject.map(|subject| session.start(subject)).transpose()?;

    let mut terminal = Terminal::take(options.theme)?;
    // On a terminal that has hung up, a read never returns.
    let keys = session.inputs.clone();
    spawn(move || while keys.send(Input::Terminal(event::read())).is_ok() {})?;
    loop {
        let size = terminal.draw(|width, height| screen::compose(&session.state, width, height))?;
        let first = loop {
            // A terminal can hang up with no signal reaching us, as under `setsid`.
            if stop.load(Ordering::Relaxed) || !std::io::stdout().is_terminal() {
                return Ok(());
            } else if let Ok(input) = queue.recv_timeout(TICK) {
                break input;
            }
        };
        for input in [first].into_iter().chain(queue.try_iter().take(BACKLOG)) {
            let action = match input {
                Input::Update(worker, update) => session.receive(worker, update).map(|()| None)?,
                Input::Message(message) => {
                    session.state.tell(message);
                    None
                }
                Input::Terminal(event) => match event.context("cannot read the terminal")? {
                    Event::Key(KeyEvent { code, modifiers: KeyModifiers::CONTROL, .. }) => {
                        match code {
                            KeyCode::Char('c') => Some(Action::Quit),
                            KeyCode::Char('l') => terminal.forget().map(|()| None)?,
                            KeyCode::Char('h') => session.state.press(KeyCode::Backspace, size),
                            _ => None,
                        }
                    }
                    Event::Key(key) => session.state.press(key.code, size),
                    _ => None,
                },
            };
            match action {
                Some(Action::Quit) => return Ok(()),
                Some(action) => session.act(action)?,
                None => {}
            }
        }
    }
}

impl Session {
    fn start(&mut self, subject: Subject) -> Result<()> {
        let (inputs, number) = (self.inputs.clone(), self.opened);
        let send = move |update| drop(inputs.send(Input::Update(number, update)));
        self.workers.push(Worker::start(self.access.clone(), subject, self.delay, send)?);
        Ok(())
    }

    fn receive(&mut self, worker: u32, update: Update) -> Result<()> {
        match update {
            Update::Picture(picture) if worker == BASE => self.state.show_base(*picture),
            Update::Failed(error) if worker == BASE => return Err(error),
            Update::Panicked => anyhow::bail!("top has a bug, described above; please report it"),
            _ if worker != self.opened => {}
            Update::Picture(picture) => self.state.show_opened(*picture),
            Update::Failed(error) => self.state.fail_opened(format!("{error:#}")),
            Update::Message(message) => self.state.tell(message),
        }
        Ok(())
    }

    fn act(&mut self, action: Action) -> Result<()> {
        match action {
            Action::Open(subject) => {
                self.opened += 1;
                self.start(subject)?;
            }
            Action::Close => self.workers.truncate(1),
            Action::Order(order) => {
                if !self.workers.last().is_some_and(|worker| worker.order(order)) {
                    self.state.tell("Nothing is being watched.");
                }
            }
            Action::Save => {
                let (picture, inputs) = (self.state.pane().picture.clone(), self.inputs.clone());
                spawn(move || {
                    let message = match saved::save(&picture, Path::new("")) {
                        Ok(path) => {
                            format!("Saved {}; `monitor top FILE` opens it.", path.display())
                        }
                        Err(error) => error.to_string(),
                    };
                    drop(inputs.send(Input::Message(message)));
                })?;
            }
            Action::Quit => {}
        }
        Ok(())
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().spawn(work);
    thread.map(drop).context("cannot start a thread; raise `ulimit -u`")
}
