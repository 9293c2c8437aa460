//! The state folder. Only its owner can enter it, and a file in it is replaced whole or not at all.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use fetchfence_certs::{Authority, Lifetime};

/// The first line of the saved CA. PEM readers skip it.
const AUTHORITY_FORMAT: &str = "fetchfence-ca 1\n";

pub(crate) const PRIVATE: u32 = 0o600;
pub(crate) const PUBLIC: u32 = 0o644;

pub(crate) struct State {
    folder: PathBuf,
    handle: File,
}

impl State {
    pub(crate) fn open(folder: PathBuf) -> anyhow::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        let handle = made.and_then(|()| File::open(&folder));
        Ok(Self {
            handle: handle
                .with_context(|| format!("cannot make the state folder {}", folder.display()))?,
            folder,
        })
    }

    pub(crate) fn existing(folder: PathBuf) -> anyhow::Result<Option<Self>> {
        folder.is_dir().then(|| Self::open(folder)).transpose()
    }

    /// The path by which other programs know the folder.
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// A path for our own use. On Linux it leads into the folder that was opened, even if
    /// something has since put another in its place.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        match cfg!(target_os = "linux") {
            true => format!("/proc/self/fd/{}/{name}", self.handle.as_raw_fd()).into(),
            false => self.folder.join(name),
        }
    }

    pub(crate) fn shown(&self, name: &str) -> String {
        self.folder.join(name).display().to_string()
    }

    pub(crate) fn is_writable(&self) -> bool {
        rustix::fs::access(&self.folder, rustix::fs::Access::WRITE_OK).is_ok()
    }

    /// Shuts out other fetchfence processes until the returned file is dropped.
    pub(crate) fn lock(&self) -> anyhow::Result<File> {
        let locked = File::open(self.path(".")).and_then(|folder| folder.lock().map(|()| folder));
        locked.with_context(|| format!("cannot lock {}", self.folder.display()))
    }

    /// Undoes a move of the folder, which a command can bring about from a mount namespace of its
    /// own or by changing a link. What took its place is set aside. The error says what was found.
    pub(crate) fn put_back(&self) -> Result<(), String> {
        let identity =
            |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        if identity(fs::metadata(&self.folder)) == identity(self.handle.metadata()) {
            return Ok(());
        }
        let aside = self
            .folder
            .with_added_extension(format!("forged-{}", jiff::Timestamp::now().as_nanosecond()));
        let _ = fs::rename(&self.folder, aside);
        let outcome = fs::canonicalize(self.path(".")).and_then(|moved| {
            self.folder.parent().map(fs::create_dir_all).transpose()?;
            // A link, since it may now lie on another file system.
            fs::rename(&moved, &self.folder)
                .or_else(|_| std::os::unix::fs::symlink(&moved, &self.folder))
        });
        let outcome = outcome.map_or_else(
            |error| format!("cannot be put back: {error}"),
            |()| "has been put back".into(),
        );
        Err(format!(
            "the state folder {} was moved during the run, and {outcome}",
            self.folder.display()
        ))
    }

    /// Loads the saved CA, making or renewing it as needed, and leaves its certificate in `ca.pem`.
    pub(crate) fn authority(&self) -> anyhow::Result<Authority> {
        let _lock = self.lock()?;
        let path = self.folder.join("ca-key.pem");
        let advice =
            || format!("cannot use the CA in {}; remove it to get a new one", path.display());
        let (authority, changed) = match fs::read(&path) {
            Ok(saved) if !saved.starts_with(AUTHORITY_FORMAT.as_bytes()) => {
                bail!("{}: it is damaged, or from a later fetchfence", advice())
            }
            Ok(saved) => Authority::from_saved(&saved).with_context(advice)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                (Authority::generate(Lifetime::SAVED)?, true)
            }
            Err(error) => return Err(error).with_context(advice),
        };
        if changed {
            let secret = format!("{AUTHORITY_FORMAT}{}", authority.secret_pem());
            replace(&path, secret.as_bytes(), PRIVATE)?;
        }
        replace(&self.folder.join("ca.pem"), authority.certificate_pem().as_bytes(), PUBLIC)?;
        Ok(authority)
    }
}

/// Gives `path` this content atomically and durably, unless it has it already.
pub(crate) fn replace(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        file.write_all(content)?;
        file.as_file().sync_data()?;
        Ok(file.persist(path).map(drop)?)
    };
    if fs::read(path).is_ok_and(|old| old == content) {
        return Ok(());
    }
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file of the user's. It keeps its mode and any link that leads to it, as dotfile
/// managers make them. `mode` is for a file that is new.
pub(crate) fn rewrite(path: &Path, content: &[u8], mode: u32) -> anyhow::Result<()> {
    let path = fs::canonicalize(path).unwrap_or(path.into());
    path.parent().map(fs::create_dir_all).transpose()?;
    replace(&path, content, fs::metadata(&path).map_or(mode, |found| found.mode()))
}

/// Writes a new file with exactly this mode, whatever the umask.
pub(crate) fn create(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.set_permissions(fs::Permissions::from_mode(mode))?;
    file.write_all(content)
}
