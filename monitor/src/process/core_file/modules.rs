//! Finds the programs and libraries that a core names, and checks that they are the same builds.

use super::elf::{self, Read, Segment};
use super::notes::Notes;
use anyhow::{Result, anyhow, bail};
use itertools::Itertools;
use monitor_core::observation::note::FileTrouble;
use object::elf::PT_LOAD;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_MODULES: usize = 2048;
const PAGE: u64 = 4096;

/// Where to look.
pub struct Search<'a> {
    pub executable: Option<&'a Path>,
    /// Stands for the root folder of the machine that the core is from.
    pub sysroot: Option<&'a Path>,
    /// Opens a file if it is a regular one. The paths in a core may name anything.
    pub open: &'a dyn Fn(&Path) -> io::Result<File>,
    /// Fetches the file with a build ID.
    pub fetch: &'a dyn Fn(&[u8]) -> Option<File>,
}

/// By the paths that the process had them under.
#[derive(Default)]
pub struct Modules(BTreeMap<String, Module>);

pub struct Module {
    /// The inode of its file, by which the cores of one program share what is parsed of it. 1 if it has none.
    pub inode: u64,
    pub file: Option<File>,
    pub local_path: Option<PathBuf>,
    pub trouble: Option<FileTrouble>,
    segments: Vec<Segment>,
}

struct Build {
    segments: Vec<Segment>,
    id: Option<Vec<u8>>,
}

impl Modules {
    /// `memory` gives what the core itself holds, which is usually the first page of each.
    pub fn find(notes: &Notes, memory: Read, search: &Search) -> Result<Self> {
        let mut modules = BTreeMap::new();
        for first in notes.files.iter().filter(|it| it.offset == 0).unique_by(|it| &it.path) {
            let dumped = Build::read(&|offset, length| {
                memory(first.start.wrapping_add(offset), length.min(PAGE as usize))
            });
            let is_program = notes.executable() == Some(&first.path);
            let is_data = dumped.is_none() && !memory(first.start, 1).is_empty();
            if is_data || modules.len() == MAX_MODULES {
                continue;
            }
            let module = Module::find(
                &first.path,
                dumped,
                search.executable.filter(|_| is_program),
                search,
            )?;
            if is_program
                && module.as_ref().is_some_and(|it| it.trouble == Some(FileTrouble::OtherBuild))
            {
                let path =
                    search.executable.map_or(first.path.clone(), |it| it.display().to_string());
                bail!(
                    "{path} is another build than the program that the core is from; name the right one with --exe"
                );
            }
            modules.extend(module.map(|module| (first.path.clone(), module)));
        }
        Ok(Self(modules))
    }

    pub fn get(&self, path: &str) -> Option<&Module> {
        self.0.get(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Module)> {
        self.0.iter().map(|(path, module)| (path.as_str(), module))
    }
}

impl Module {
    /// None if nothing shows that it is a program or a library.
    fn find(
        path: &str,
        dumped: Option<Build>,
        given: Option<&Path>,
        search: &Search,
    ) -> Result<Option<Self>> {
        let path = Path::new(path.trim_end_matches(" (deleted)"));
        // A sysroot may also be one folder with all the files.
        let in_sysroot = |root: &Path| {
            [path.strip_prefix("/").ok(), path.file_name().map(Path::new)]
                .map(|it| Some(root.join(it?)))
        };
        let places = match given {
            Some(given) => vec![given.to_owned()],
            None => search
                .sysroot
                .into_iter()
                .flat_map(in_sysroot)
                .flatten()
                .chain([path.into()])
                .collect(),
        };
        let (wanted, mut trouble) =
            (dumped.as_ref().and_then(|it| it.id.clone()), FileTrouble::Missing);
        let local = places.into_iter().map(|place| ((search.open)(&place), Some(place)));
        let fetched =
            std::iter::once_with(|| (search.fetch)(wanted.as_ref().filter(|_| given.is_none())?));
        for (file, local_path) in local.chain(fetched.flatten().map(|file| (Ok(file), None))) {
            let file = match (file, given) {
                (Ok(file), _) => file,
                (Err(error), Some(given)) => {
                    return Err(anyhow!("cannot read {}: {error}; check --exe", given.display()));
                }
                (Err(_), None) => continue,
            };
            match Build::read(&|offset, length| super::read_at(&file, offset, length)) {
                Some(Build { segments, id }) if wanted.is_none() || id == wanted => {
                    let trouble = wanted.is_none().then_some(FileTrouble::Unchecked);
                    return Ok(Some(Self {
                        inode: file.metadata()?.ino(),
                        file: Some(file),
                        local_path,
                        trouble,
                        segments,
                    }));
                }
                _ => trouble = FileTrouble::OtherBuild,
            }
        }
        let segments = dumped.map(|it| it.segments).or(given.map(|_| Vec::new()));
        Ok(segments.map(|segments| Self {
            inode: 1,
            file: None,
            local_path: None,
            trouble: Some(trouble),
            segments,
        }))
    }

    /// The segment that a mapping from this offset of the file is for.
    fn segment(&self, offset: u64) -> Option<&Segment> {
        let is_it = |it: &&Segment| {
            it.kind == PT_LOAD
                && (it.offset & !(PAGE - 1)..it.offset.saturating_add(it.file_size))
                    .contains(&offset)
        };
        self.segments.iter().find(is_it)
    }

    pub fn is_code(&self, offset: u64) -> bool {
        self.segment(offset).is_some_and(|it| it.is_executable)
    }

    /// The process cannot have changed it.
    pub fn is_constant(&self, offset: u64) -> bool {
        self.segment(offset).is_some_and(|it| !it.is_writable)
    }
}

impl Build {
    fn read(read: Read) -> Option<Self> {
        let (_, segments) = elf::segments(read).ok()?;
        Some(Self { id: elf::build_id(&segments, read), segments })
    }
}
