//! The JDKs that Java programs are run on.

/// The folders of their programs: Debian's, and the one that `scripts/jdk` installs.
pub const JDKS: [&str; 2] = ["/usr/bin", concat!(env!("CARGO_MANIFEST_DIR"), "/target/jdk/bin")];
