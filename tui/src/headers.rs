//! The headers that programs and plugins are built with. The binary carries them, as it does the library.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Context;
use tempfile::NamedTempFile;

use crate::cache::Cache;

macro_rules! headers {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("../../assets/include/", $name)))),+]
    };
}

const HEADERS: [(&str, &str); 7] = headers!(
    "vtop.h",
    "vtop.f90",
    "vt_user.h",
    "vt_user.inc",
    "vt_plugin_cntr.h",
    "apex.h",
    "apex_types.h"
);

/// Puts them beside the library, and returns their directory.
pub fn install(cache: &Cache) -> anyhow::Result<PathBuf> {
    let directory = cache.library().with_file_name("include");
    let install = |(name, text): (&str, &str)| {
        let path = directory.join(name);
        // A file that is right keeps its time, so that nothing is rebuilt.
        if fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            return Ok(());
        }
        fs::create_dir_all(&directory)?;
        // A parallel build may be reading it.
        let mut file = NamedTempFile::new_in(&directory)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    HEADERS
        .into_iter()
        .try_for_each(install)
        .with_context(|| format!("cannot write {directory:?}"))?;
    Ok(directory)
}
