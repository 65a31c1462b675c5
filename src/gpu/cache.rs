//! The disk cache of compiled kernels.
//!
//! An entry is a file named by its key, holding a checksum and then the image. Entries are renamed into place, so
//! processes may race. Any failure is a miss.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::environment::{path_variable, variable};
use crate::error::{Error, Result, error};
use crate::log::log;

const DEFAULT_MEGABYTES: u64 = 256;
const ENTRY_SUFFIX: &str = ".sumfact-kernel";
const UNFINISHED_SUFFIX: &str = ".sumfact-unfinished";
/// An unfinished entry this old has lost its writer.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A digest of everything that decides a kernel's image.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(String);

impl Key {
    pub(super) fn new(parts: &[&str]) -> Self {
        let digest = parts
            .iter()
            .fold(Sha256::new(), |digest, part| digest.chain_update(part.len().to_le_bytes()).chain_update(part));
        Self(digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// Covers the key too, so that an entry under another's name is refused.
    fn checksum(&self, image: &[u8]) -> [u8; 32] {
        Sha256::new().chain_update(&self.0).chain_update(image).finalize().into()
    }
}

/// A folder of compiled kernels, private to the user and bounded in size.
#[derive(Clone, Debug)]
pub struct KernelCache {
    folder: PathBuf,
    max_bytes: u64,
}

/// How much a [`KernelCache`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheUsage {
    /// The files.
    pub entries: usize,
    /// Their total size.
    pub bytes: u64,
}

/// Kernels are code, so they are loaded only from where no other user could have put them.
fn is_private(metadata: &Metadata) -> bool {
    // SAFETY: geteuid has no requirements.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}

impl KernelCache {
    /// A cache in a folder, which is created when the first kernel is stored.
    pub fn new(folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self { folder: folder.into(), max_bytes }
    }

    /// The cache that `SUMFACT_CACHE_DIR` and `SUMFACT_CACHE_MB` describe; `None` if the user has no home.
    pub fn from_environment() -> Result<Option<Self>> {
        let megabytes = match variable("SUMFACT_CACHE_MB") {
            None => DEFAULT_MEGABYTES,
            Some(text) => (text.to_string_lossy().trim().parse())
                .map_err(|_| error!(InvalidArgument, "SUMFACT_CACHE_MB is {text:?}; expected a whole number"))?,
        };
        let folder = path_variable("SUMFACT_CACHE_DIR").or_else(|| Some(dirs::cache_dir()?.join("sumfact")));
        Ok(folder.map(|folder| Self::new(folder, megabytes.saturating_mul(1 << 20))))
    }

    /// Where the entries are.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The size past which the least recently used entries are removed. Zero turns the cache off.
    pub fn max_bytes(&self) -> u64 {
        self.max_bytes
    }

    /// Whether another user owns the folder or can write to it. It is then neither read nor written.
    pub fn is_exposed(&self) -> bool {
        fs::metadata(&self.folder).is_ok_and(|folder| !is_private(&folder))
    }

    /// Counts the entries.
    pub fn usage(&self) -> Result<CacheUsage> {
        let files = self.files().map_err(|cause| self.failure("read", &cause))?;
        Ok(CacheUsage { entries: files.len(), bytes: files.iter().map(|(_, metadata)| metadata.len()).sum() })
    }

    /// Removes every entry, and nothing else in the folder.
    pub fn clear(&self) -> Result<()> {
        let cleared = self.files().and_then(|files| files.iter().try_for_each(|(path, _)| remove(path)));
        cleared.map_err(|cause| self.failure("clear", &cause))
    }

    pub(super) fn load(&self, key: &Key) -> Option<Vec<u8>> {
        if self.max_bytes == 0 || self.is_exposed() {
            return None;
        }
        let mut file = File::open(self.path(key)).ok()?;
        let mut contents = Vec::new();
        let trusted = file.metadata().is_ok_and(|entry| is_private(&entry) && entry.len() <= self.max_bytes);
        let image = (trusted && file.read_to_end(&mut contents).is_ok())
            .then(|| contents.split_first_chunk())
            .flatten()
            .filter(|(checksum, image)| **checksum == key.checksum(image));
        let Some((_, image)) = image else {
            log!(Info, "ignoring {:?}, which is damaged or not private to this user", self.path(key));
            return None;
        };
        // Eviction goes by this time. A read-only cache still serves.
        let _ = file.set_modified(SystemTime::now());
        Some(image.to_vec())
    }

    pub(super) fn store(&self, key: &Key, image: &[u8]) {
        if self.max_bytes > 0
            && let Err(cause) = self.write(key, image).and_then(|()| self.evict())
        {
            log!(Info, "{}", self.failure("write to", &cause));
        }
    }

    fn write(&self, key: &Key, image: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        if self.is_exposed() {
            return Err(io::Error::other("it is not private to this user"));
        }
        let mut file = tempfile::Builder::new().suffix(UNFINISHED_SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(&key.checksum(image))?;
        file.write_all(image)?;
        file.persist(self.path(key))?;
        Ok(())
    }

    fn evict(&self) -> io::Result<()> {
        let mut files = self.files()?;
        files.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
        let mut kept = 0;
        for (path, metadata) in files {
            kept += metadata.len();
            let is_old = metadata.modified()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
            if kept > self.max_bytes || (is_old && has_suffix(&path, UNFINISHED_SUFFIX)) {
                remove(&path)?;
            }
        }
        Ok(())
    }

    fn files(&self) -> io::Result<Vec<(PathBuf, Metadata)>> {
        let listing = match fs::read_dir(&self.folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listing => listing?,
        };
        // Another process may remove a file between the listing and the look at it.
        let files = listing.filter_map(|entry| entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).ok());
        Ok(files.filter(|(path, _)| has_suffix(path, ENTRY_SUFFIX) || has_suffix(path, UNFINISHED_SUFFIX)).collect())
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.folder.join(format!("{}{ENTRY_SUFFIX}", key.0))
    }

    fn failure(&self, action: &str, cause: &io::Error) -> Error {
        error!(System, "cannot {action} the kernel cache in {:?}: {cause}", self.folder)
    }
}

fn has_suffix(path: &Path, suffix: &str) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(suffix.as_bytes())
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}
