//! The person's end: finding a proxy, and passing keys and frames to the board.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use anyhow::Context;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};

use super::board::Board;
use super::{FOLDER, Frame, draw};
use crate::limits;
use crate::sources::Places;
use crate::state::State;

enum Input {
    Terminal(Event),
    Frame(Box<Frame>),
    /// With the reason, if the proxy did not simply end.
    Lost(Option<String>),
}

/// Shows the proxy with this process id, or else the last to have started. It waits for one if
/// there is none, and goes on to the next when that ends.
pub(crate) fn watch(places: &Places, process: Option<u32>) -> anyhow::Result<()> {
    let folder = State::open(places.state()?.join(FOLDER))?;
    let outcome =
        ratatui::try_init().and_then(|mut terminal| follow(&mut terminal, &folder, process));
    ratatui::restore();
    Ok(outcome?)
}

fn follow(terminal: &mut DefaultTerminal, folder: &State, process: Option<u32>) -> io::Result<()> {
    let (inputs, inbox) = mpsc::sync_channel(4);
    let keys = inputs.clone();
    thread::spawn(move || {
        while event::read().is_ok_and(|event| keys.send(Input::Terminal(event)).is_ok()) {}
    });
    let (mut board, mut link) = (Board::default(), None);
    loop {
        if link.is_none()
            && let Some(socket) = connect(folder, process)
        {
            let (theirs, inputs, folder) = (socket.try_clone()?, inputs.clone(), folder.path("."));
            thread::spawn(move || {
                let lost =
                    pass_frames(&theirs, &folder, &inputs).err().map(|error| format!("{error:#}"));
                inputs.send(Input::Lost(lost))
            });
            (board, link) = (Board::default(), Some(socket));
        }
        terminal.draw(|screen| draw::draw(screen, &mut board))?;
        match inbox.recv_timeout(limits::WATCH_FRAME) {
            Ok(Input::Frame(frame)) => board.take(*frame),
            Ok(Input::Lost(Some(why))) => {
                return Err(io::Error::other(why));
            }
            Ok(Input::Lost(None)) => {
                link = None;
                board.detach();
            }
            Ok(Input::Terminal(Event::Key(key))) if key.is_press() => {
                let interrupts =
                    key.modifiers == KeyModifiers::CONTROL && key.code == KeyCode::Char('c');
                if interrupts || key.code == KeyCode::Char('q') {
                    return Ok(());
                }
                let order =
                    key.modifiers.is_empty().then(|| board.press(key.code.as_char())).flatten();
                if let (Some(order), Some(socket)) = (order, &mut link) {
                    // If the proxy has gone, the reader says so.
                    let _ = writeln!(socket, "{}", serde_json::to_string(&order)?);
                }
            }
            Ok(Input::Terminal(_)) | Err(_) => {}
        }
    }
}

fn pass_frames(
    mut socket: &UnixStream,
    folder: &Path,
    inputs: &mpsc::SyncSender<Input>,
) -> anyhow::Result<()> {
    let mut lines = BufReader::new(socket).lines().map_while(Result::ok);
    let Some(challenge) = lines.next() else { return Ok(()) };
    fs::write(folder.join(super::proof(&challenge)), "")
        .context("cannot write in the state folder")?;
    let _ = writeln!(socket);
    for line in lines {
        match serde_json::from_str(&line) {
            Ok(frame) => drop(inputs.send(Input::Frame(frame))),
            Err(error) if error.is_eof() => break,
            Err(error) => {
                return Err(error).context("cannot read the proxy, which may be another version");
            }
        }
    }
    Ok(())
}

fn connect(folder: &State, process: Option<u32>) -> Option<UnixStream> {
    let entries = fs::read_dir(folder.path(".")).ok()?.flatten();
    let mut runs: Vec<_> =
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    runs.retain(|run| process.is_none_or(|process| run.ends_with(&format!("-{process}"))));
    runs.sort();
    runs.iter().rev().map(|run| folder.path(run)).find_map(|path| {
        match UnixStream::connect(&path) {
            Ok(socket) => Some(socket),
            Err(error) => {
                // A killed proxy leaves its socket behind. A new one refuses too, until it listens.
                let is_old =
                    fs::metadata(&path).and_then(|found| found.modified()).is_ok_and(|made| {
                        made.elapsed().is_ok_and(|age| age > limits::ACKNOWLEDGEMENT)
                    });
                if error.kind() == io::ErrorKind::ConnectionRefused && is_old {
                    let _ = fs::remove_file(path);
                }
                None
            }
        }
    })
}
