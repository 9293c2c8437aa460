//! Finds and reads the files that hold rules. A file that is absent says nothing; one that cannot
//! be read or understood is an error, never an empty policy.

mod claude_record;
mod files;
mod places;
mod project;
mod slot;

pub(crate) use self::claude_record::project_mcp_servers;
pub(crate) use self::files::{Stamp, change_times, read_if_present, read_named};
pub(crate) use self::places::Places;
pub(crate) use self::project::Project;
pub(crate) use self::slot::{Content, LoadError, SettingsFile, Slot, StoredPath};
