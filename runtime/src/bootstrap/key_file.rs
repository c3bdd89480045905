//! The secret for jobs whose launcher cannot spread one: a file in the user's home, which hosts often share.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use persica_kernel_shim::limits;

use super::{cannot_join, random};
use crate::Result;
use crate::base::settings::Secret;

const NAME: &str = ".persica-key";

/// Reads the key in `home`, and makes it first if there is none.
pub(super) fn secret(home: Option<&Path>) -> Result<Secret> {
    let unusable = |problem: String| {
        cannot_join(format!("{problem}. Or set PERSICA_SECRET to the same random text on every rank."))
    };
    let path = home.ok_or_else(|| unusable(format!("there is no home for {NAME}. Set HOME")))?.join(NAME);
    let key = match read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => create(&path).and_then(|()| read(&path)),
        key => key,
    };
    key.map_err(|error| {
        unusable(format!("cannot use the key file {}: {}", path.display(), limits::describe(&error)))
            .caused_by(&error)
    })
}

fn read(path: &Path) -> io::Result<Secret> {
    let mut file = File::open(path)?;
    if file.metadata()?.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it. Run `chmod 600` on it"));
    }
    let mut text = String::new();
    file.read_to_string(&mut text)?;
    match text.trim() {
        "" => Err(io::Error::other("it is empty. Remove it")),
        key => Ok(Secret::new(key)),
    }
}

/// Ranks race to do this. A link never replaces a file, even on NFS, so one whole key wins.
fn create(path: &Path) -> io::Result<()> {
    let key = hex::encode(random::<32>()?) + "\n";
    limits::check_file_size(key.len() as u64)?;
    let draft = path.with_extension(hex::encode(random::<8>()?));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let mut publish = || {
        file.write_all(key.as_bytes())?;
        file.sync_all()?;
        fs::hard_link(&draft, path)
    };
    let published = publish();
    drop(file);
    fs::remove_file(&draft)?;
    published.or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::thread;

    use super::*;

    #[test]
    fn ranks_that_race_get_one_private_key() {
        let home = tempfile::tempdir().unwrap();
        let keys = thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| secret(Some(home.path()))))
                .map(|rank| rank.join().unwrap().unwrap())
        });
        assert!(keys.iter().all(|key| key.expose() == keys[0].expose() && key.expose().len() == 64));
        assert_eq!(fs::read_dir(&home).unwrap().count(), 1);
        assert_eq!(fs::metadata(home.path().join(NAME)).unwrap().mode() & 0o777, 0o600);
    }

    #[test]
    fn a_key_that_is_no_secret_is_refused() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join(NAME);
        for (text, mode, remedy) in [("key", 0o640, "chmod 600"), ("\n", 0o600, "Remove it")] {
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            assert!(secret(Some(home.path())).unwrap_err().to_string().contains(remedy));
        }
    }

    #[test]
    fn without_a_home_the_remedy_is_the_setting() {
        let gone = tempfile::tempdir().unwrap().path().to_owned();
        for home in [None, Some(gone.as_path())] {
            assert!(secret(home).unwrap_err().to_string().contains("PERSICA_SECRET"));
        }
    }
}
