//! A background process that we talk to line by line, and that is killed on drop.

use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use xshell::Cmd;

pub struct Running {
    child: Child,
    /// Both stdout and stderr.
    output: BufReader<PipeReader>,
    command: String,
}

impl Running {
    pub fn start(command: Cmd) -> Result<Self> {
        let text = command.to_string();
        let (reader, writer) = io::pipe()?;
        let mut command = Command::from(command);
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let child = command.spawn().with_context(|| format!("cannot run `{text}`"))?;
        Ok(Self { child, output: BufReader::new(reader), command: text })
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    pub fn send_line(&mut self, line: &str) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("stdin is closed")?, "{line}")?)
    }

    /// Reads up to a line with `word`, and returns what follows the word.
    pub fn wait_for(&mut self, word: &str) -> Result<String> {
        let mut said = String::new();
        while self.output.read_line(&mut said)? > 0 {
            if let Some((_, rest)) = said.split_once(word) {
                return Ok(rest.trim().into());
            }
        }
        bail!("`{}` ended without saying `{word}`:\n{said}", self.command)
    }

    /// Ends it as Ctrl-C would, and waits.
    pub fn interrupt(mut self) -> Result<()> {
        if !self.is_alive()? {
            return Ok(());
        }
        // SAFETY: the call takes no pointer, and the child has not been collected, so its ID is still its own.
        unsafe { libc::kill(self.child.id() as i32, libc::SIGINT) };
        io::copy(&mut self.output, &mut io::sink())?;
        Ok(self.child.wait().map(drop)?)
    }

    pub fn is_alive(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
