//! Length-prefixed messages and descriptors on a Unix socket.

use crate::process::deadline::Deadline;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

pub const MAX_FILES: usize = 16;
const MAX_MESSAGE: usize = 16 << 20;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

pub struct Wire(pub UnixStream);

/// A command that runs one of the monitor's hidden subcommands, with a socket to us as its input.
pub fn peer(program: &Path, subcommand: &str) -> io::Result<(Wire, Command)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(program);
    command.arg0("monitor").arg(subcommand).env_clear();
    // It has work to do after Ctrl-C or Ctrl-Z, which go to our own group.
    command.process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((Wire(ours), command))
}

impl Wire {
    pub fn send(
        &self,
        message: &impl Serialize,
        mut files: &[BorrowedFd],
        deadline: Option<&Deadline>,
    ) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let packet = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        let mut rest = &packet[..];
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !files.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(files));
            }
            let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
            match sendmsg(&self.0, &[IoSlice::new(rest)], &mut control, flags) {
                Ok(sent) => (rest, files) = (&rest[sent..], &[]),
                Err(Errno::AGAIN) => self.wait(PollFlags::OUT, deadline)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Descriptors are accepted only if there is a list to put them in.
    pub fn receive<T: DeserializeOwned>(
        &self,
        files: Option<&mut Vec<File>>,
        deadline: Option<&Deadline>,
    ) -> io::Result<T> {
        let mut length = [0; 4];
        self.fill(&mut length, files, deadline)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_MESSAGE {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the message is too long"));
        }
        let mut body = vec![0; length];
        self.fill(&mut body, None, deadline)?;
        postcard::from_bytes(&body)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    fn fill(
        &self,
        mut rest: &mut [u8],
        mut files: Option<&mut Vec<File>>,
        deadline: Option<&Deadline>,
    ) -> io::Result<()> {
        while !rest.is_empty() {
            let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
            let mut control = match files {
                Some(_) => RecvAncillaryBuffer::new(&mut space),
                None => RecvAncillaryBuffer::default(),
            };
            let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
            match recvmsg(&self.0, &mut [IoSliceMut::new(rest)], &mut control, flags) {
                Ok(received) if received.bytes == 0 => {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                Ok(received) => rest = &mut rest[received.bytes..],
                Err(Errno::AGAIN) => self.wait(PollFlags::IN, deadline)?,
                Err(error) => return Err(error.into()),
            }
            for message in control.drain() {
                if let (RecvAncillaryMessage::ScmRights(new), Some(files)) = (message, &mut files) {
                    files.extend(new.map(File::from));
                }
            }
        }
        Ok(())
    }

    fn wait(&self, event: PollFlags, deadline: Option<&Deadline>) -> io::Result<()> {
        let turn = deadline.map(|it| it.next_turn().ok_or(io::ErrorKind::TimedOut)).transpose()?;
        let timeout = turn.and_then(|turn| Timespec::try_from(turn).ok());
        match poll(&mut [PollFd::new(&self.0, event)], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
