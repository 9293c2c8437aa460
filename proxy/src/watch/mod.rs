//! `fetchfence watch`, and the proxy's end of it. They speak JSON Lines over a socket in the state
//! folder, which only its owner can enter and which a confined command does not see.

mod board;
mod draw;
mod link;
mod serve;

use serde::{Deserialize, Serialize};

pub(crate) use self::link::watch;
pub(crate) use self::serve::listen;
use crate::approval::{Choice, Question};
use crate::audit::{Row, Tally};

/// In the state folder. Each socket is named for its run.
const FOLDER: &str = "watch";

/// From the proxy, several times a second.
#[derive(Default, Serialize, Deserialize)]
struct Frame {
    title: String,
    tally: Tally,
    open: Vec<Row>,
    /// Since the last frame.
    ended: Vec<Row>,
    question: Option<Question>,
    held: Vec<String>,
    notice: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Answer(u64, Choice),
    Accept(Vec<String>),
}

/// The file that `watch` makes, to show that it may write in the folder.
fn proof(challenge: &str) -> String {
    format!(".{}", challenge.replace(|c: char| !c.is_ascii_hexdigit(), ""))
}
