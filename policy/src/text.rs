//! Text at the edges: bytes from a file, and untrusted text on its way to a terminal or a shell.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};

/// Displays untrusted text with control and invisible characters escaped, so that it stays one
/// line and cannot drive a terminal.
pub struct Inert<T>(pub T);

impl<T: Display> Display for Inert<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '"' | '\'' | '\\' => f.write_char(c),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

/// Displays text as exactly one word of a POSIX shell.
pub struct ShellWord<'a>(pub &'a str);

impl Display for ShellWord<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = |b: u8| b.is_ascii_alphanumeric() || b"-_./:,@+".contains(&b);
        if !self.0.is_empty() && self.0.bytes().all(plain) {
            f.write_str(self.0)
        } else {
            write!(f, "'{}'", self.0.replace('\'', r"'\''"))
        }
    }
}

/// A file's text, and a table that turns offsets in it into lines and columns.
pub(crate) struct FileText<'a> {
    pub(crate) text: Cow<'a, str>,
    line_starts: Vec<usize>,
}

impl<'a> FileText<'a> {
    /// Reads UTF-8, or whatever a byte order mark announces.
    pub(crate) fn decode(bytes: &'a [u8]) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0;
        let after_newlines = text.match_indices('\n').map(|(at, _)| at + 1);
        let line_starts = std::iter::once(0).chain(after_newlines).collect();
        Self { text, line_starts }
    }

    pub(crate) fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    pub(crate) fn column(&self, offset: usize) -> usize {
        let start = self.line_starts[self.line(offset) - 1];
        self.text.get(start..offset).map_or(0, |before| before.chars().count()) + 1
    }
}

/// Shortens text of any length to what a message can hold.
pub(crate) fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}
