//! The kernel cache, also where it is damaged, shared, full or another's.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rand::RngExt;
use sumfact::gpu::{Compiler, KernelCache};
use sumfact::{BasisTask, Context, Result};

use crate::basis::{GRAD, INTERP, check};
use crate::emulated::{Checking, Emulated, H100};
use crate::emulator::Machine;
use crate::runtime::{Watched, basis};
use crate::{child, fuzz};

crate::suite!(&Arc<Machine>:
    it_spares_the_compiler,
    a_damaged_entry_is_a_miss,
    what_others_can_write_is_not_loaded,
    it_stays_within_its_size,
    sixteen_processes_start_on_a_cold_one,
    a_full_or_read_only_disk_loses_only_time,
);

/// The compilations that checking these tasks takes in a new context.
fn compilations(machine: &Arc<Machine>, cache: &KernelCache, tasks: &[BasisTask]) -> usize {
    let count = Arc::default();
    let basis = basis(&Emulated::context(machine, Watched(Arc::clone(&count), str::to_owned), Some(cache.clone())));
    tasks.iter().for_each(|&task| check(&basis, task, 2));
    count.load(Ordering::Relaxed)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

/// A cache whose folder is not there yet.
fn cold() -> (tempfile::TempDir, KernelCache) {
    // A child that gives up root must reach it too.
    let parent = tempfile::tempdir_in("/tmp").unwrap();
    let cache = KernelCache::new(parent.path().join("a new \"folder\""), 1 << 30);
    (parent, cache)
}

fn it_spares_the_compiler(machine: &Arc<Machine>) {
    let (_parent, cache) = cold();
    assert_eq!(compilations(machine, &cache, &[INTERP]), 1);
    assert_eq!(compilations(machine, &cache, &[INTERP, GRAD]), 1);
    assert_eq!(compilations(machine, &cache, &[INTERP, GRAD]), 0);
    assert_eq!(fs::metadata(cache.folder()).unwrap().permissions().mode() & 0o777, 0o700);

    fs::write(cache.folder().join("notes.txt"), "the user's").unwrap();
    assert_eq!(cache.usage().unwrap().entries, 2);
    cache.clear().unwrap();
    assert_eq!(files(cache.folder()), [cache.folder().join("notes.txt")]);
}

fn a_damaged_entry_is_a_miss(machine: &Arc<Machine>) {
    let (_parent, cache) = cold();
    compilations(machine, &cache, &[INTERP]);
    let entry = files(cache.folder()).remove(0);
    compilations(machine, &cache, &[GRAD]);
    let other = files(cache.folder()).into_iter().find(|file| *file != entry).unwrap();
    let [whole, other] = [&entry, &other].map(|file| fs::read(file).unwrap());
    fuzz::each_seed(60, |rng| {
        let mut damaged = whole.clone();
        let reach = if rng.random() { 40 } else { whole.len() };
        let place = rng.random_range(0..reach);
        match rng.random_range(0..5) {
            0 => damaged[place] ^= 1 << rng.random_range(0..8),
            1 => damaged.truncate(place),
            2 => damaged.insert(place, rng.random()),
            3 => damaged.extend(&other[..=place.min(other.len() - 1)]),
            _ => damaged.clone_from(&other),
        }
        fs::write(&entry, damaged).unwrap();
        assert_eq!([(); 2].map(|()| compilations(machine, &cache, &[INTERP])), [1, 0]);
    });
}

fn what_others_can_write_is_not_loaded(machine: &Arc<Machine>) {
    let (_parent, cache) = cold();
    compilations(machine, &cache, &[INTERP]);
    for mode in [0o666, 0o620] {
        set_mode(&files(cache.folder())[0], mode);
        assert_eq!([(); 2].map(|()| compilations(machine, &cache, &[INTERP])), [1, 0]);
    }
    for mode in [0o777, 0o1777, 0o770] {
        set_mode(cache.folder(), mode);
        assert!(cache.is_exposed());
        assert_eq!((compilations(machine, &cache, &[INTERP, GRAD]), files(cache.folder()).len()), (2, 1));
    }
    set_mode(cache.folder(), 0o755);
    assert_eq!(compilations(machine, &cache, &[INTERP]), 0);
}

fn it_stays_within_its_size(machine: &Arc<Machine>) {
    let (_parent, unbounded) = cold();
    compilations(machine, &unbounded, &[INTERP, GRAD]);
    let cache = KernelCache::new(unbounded.folder(), unbounded.usage().unwrap().bytes - 1);
    cache.clear().unwrap();
    compilations(machine, &cache, &[INTERP, GRAD]);
    assert_eq!(cache.usage().unwrap().entries, 1);
    assert_eq!(compilations(machine, &cache, &[GRAD]), 0);
}

/// Keeps its images in a folder, so that the children need no g++. After each, files may have only that many bytes.
struct Prebuilt(PathBuf, u64);

// SAFETY: the images are `Checking`'s.
unsafe impl Compiler for Prebuilt {
    fn identity(&self) -> String {
        Checking.identity()
    }

    fn prelude(&self) -> &str {
        Checking.prelude()
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let path = self.0.join(BuildHasherDefault::<DefaultHasher>::default().hash_one(source).to_string());
        if !path.exists() {
            fs::write(&path, Checking.compile(source)?).unwrap();
            set_mode(&path, 0o644);
        }
        child::limit(libc::RLIMIT_FSIZE, self.1);
        Ok(fs::read(path).unwrap())
    }
}

/// Takes the folder of images, the cache's, and what befalls the process.
pub fn in_child(arguments: &[String]) {
    let [images, folder, fate] = arguments else { panic!("{arguments:?}") };
    child::limit(libc::RLIMIT_CORE, 0);
    // SAFETY: neither call has requirements.
    unsafe {
        if fate == "full" {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        } else if fate == "read-only" && libc::geteuid() == 0 {
            // Root may write anywhere.
            std::os::unix::fs::chown(folder, Some(65534), None).unwrap();
            assert_eq!(libc::setuid(65534), 0);
        }
    }
    // A write past the limit is cut short. The next one kills the process, or fails if the signal is ignored.
    let compiler = Prebuilt(images.into(), if fate == "killed" || fate == "full" { 1000 } else { libc::RLIM_INFINITY });
    let driver = Emulated::new(Arc::new(Machine::new(H100))).before_each_call(|_| {
        child::limit(libc::RLIMIT_FSIZE, libc::RLIM_INFINITY);
        Ok(())
    });
    let basis = basis(&Context::from_backend(driver.backend(compiler, Some(KernelCache::new(folder, 1 << 30)))));
    [INTERP, GRAD].into_iter().for_each(|task| check(&basis, task, 2));
}

/// A cold cache, and what starts a child on it.
fn with_children(test: impl FnOnce(&KernelCache, &dyn Fn(&str) -> std::process::Child)) {
    let ((parent, cache), machine) = (cold(), Arc::new(Machine::new(H100)));
    set_mode(parent.path(), 0o755);
    let basis = basis(&Emulated::context(&machine, Prebuilt(parent.path().into(), libc::RLIM_INFINITY), None));
    [INTERP, GRAD].into_iter().for_each(|task| check(&basis, task, 2));
    let [images, folder] = [parent.path(), cache.folder()].map(|path| path.to_str().unwrap());
    test(&cache, &|fate| child::command("cache", &[images, folder, fate]).env("TMPDIR", "/tmp").spawn().unwrap());
}

fn sixteen_processes_start_on_a_cold_one(machine: &Arc<Machine>) {
    with_children(|cache, start| {
        assert_eq!(start("killed").wait().unwrap().signal(), Some(libc::SIGXFSZ));
        assert_eq!(cache.usage().unwrap().bytes, 1000);
        let children: Vec<_> =
            ["killed", "spared", "spared", "spared"].repeat(4).into_iter().map(|fate| (fate, start(fate))).collect();
        for (fate, mut child) in children {
            // One that finds both entries writes none.
            let status = child.wait().unwrap();
            assert!(status.success() || fate == "killed" && status.signal() == Some(libc::SIGXFSZ), "{fate}: {status}");
        }
        assert_eq!(compilations(machine, cache, &[INTERP, GRAD]), 0);
    });
}

fn a_full_or_read_only_disk_loses_only_time(machine: &Arc<Machine>) {
    with_children(|cache, start| {
        assert!(start("full").wait().unwrap().success());
        set_mode(cache.folder(), 0o555);
        assert!(start("read-only").wait().unwrap().success());
        assert_eq!(files(cache.folder()), [""; 0].map(PathBuf::from));
    });
    // Not even root can make a folder inside a file.
    assert_eq!(compilations(machine, &KernelCache::new("/dev/null/folder", 1 << 30), &[INTERP]), 1);
}
