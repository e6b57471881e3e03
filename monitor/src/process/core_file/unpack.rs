//! Opens a core file, and unpacks it if systemd-coredump or its sender has compressed it.

use anyhow::{Context, Result, anyhow, ensure};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

const MAX_UNPACKED: u64 = 1 << 40;
const MAX_XZ_MEMORY_KB: u32 = 1 << 20;
const CHUNK: usize = 64 << 10;

pub fn open(path: &Path) -> Result<File> {
    let name = path.display();
    let unreadable =
        |error| anyhow!("cannot read {name}: {error}; check the path and its permissions");
    // Opening a FIFO would block.
    ensure!(
        path.metadata().map_err(unreadable)?.is_file(),
        "{name} is not a file; name a core file, such as `coredumpctl dump --output` writes"
    );
    let file = File::open(path).map_err(unreadable)?;
    let magic = super::read_at(&file, 0, 4);
    let packed = BufReader::with_capacity(CHUNK, &file);
    let unpacked = match magic[..] {
        [0x28, 0xb5, 0x2f, 0xfd] => ruzstd::decoding::StreamingDecoder::new(packed)
            .map_err(|it| anyhow!("{it}"))
            .and_then(copy),
        [0xfd, b'7', b'z', b'X'] => {
            copy(lzma_rust2::XzReader::new_mem_limit(packed, true, MAX_XZ_MEMORY_KB))
        }
        [0x04, 0x22, 0x4d, 0x18] => copy(lz4_flex::frame::FrameDecoder::new(packed)),
        [0x1f, 0x8b, ..] => copy(flate2::bufread::MultiGzDecoder::new(packed)),
        _ => return Ok(file),
    };
    unpacked.with_context(|| format!("cannot unpack {name}"))
}

/// Into a temporary file that has no name, with holes for zeros. A stream that is cut short or
/// damaged gives what comes before that place.
fn copy(mut from: impl Read) -> Result<File> {
    let no_room =
        |error: io::Error| anyhow!("{error}; set TMPDIR to a folder with enough free space");
    let (to, mut size) = (tempfile::tempfile().map_err(no_room)?, 0);
    let (mut chunk, zeros) = (Vec::with_capacity(CHUNK), vec![0; CHUNK]);
    loop {
        chunk.clear();
        let outcome = from.by_ref().take(CHUNK as u64).read_to_end(&mut chunk);
        if size == 0 && !chunk.starts_with(&object::elf::ELFMAG) {
            outcome?;
            anyhow::bail!("what it holds is not a core file");
        }
        if chunk != zeros {
            to.write_all_at(&chunk, size).map_err(no_room)?;
        }
        size += chunk.len() as u64;
        ensure!(
            size <= MAX_UNPACKED,
            "it holds over 1 TiB, which is the limit; unpack it yourself"
        );
        if chunk.len() < CHUNK {
            return to.set_len(size).map_err(no_room).map(|()| to);
        }
    }
}
