//! libpq's password file, whose lines are `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

/// The password of the first line that matches `wanted`: a host, a port, a database and a user.
pub(super) fn look_up(file: &Path, wanted: [&str; 4]) -> Option<String> {
    if fs::metadata(file).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!("the password file {} is ignored, since others can read it; `chmod 600` it", file.display());
        return None;
    }
    find(&String::from_utf8_lossy(&fs::read(file).ok()?), wanted)
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let matches = |fields: &Vec<String>| fields.iter().zip(wanted).all(|(field, value)| field == "*" || field == value);
    text.lines()
        .filter(|line| !line.starts_with('#'))
        .map(split)
        .filter(matches)
        .find_map(|fields| fields.into_iter().nth(4))
}

/// Splits a line at each colon. A backslash makes the next character an ordinary one.
fn split(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn the_first_whole_line_that_matches_gives_the_password() {
        let text = "#db:*:*:*:comment\n\ndb:*\ndb:5433:*:*:other port\n\\:\\:1:*:*:ann:a\\:b\\\\c\n*:*:shop:*:any\n";
        assert_eq!(find(text, ["::1", "5432", "shop", "ann"]).unwrap(), r"a:b\c");
        assert_eq!(find(text, ["db", "5432", "shop", "ann"]).unwrap(), "any");
        assert_eq!(find(text, ["db", "5432", "bank", "ann"]), None);
    }
}
