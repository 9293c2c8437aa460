//! The proxy's end: what is happening goes out, and the person's decisions come in.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast::error::TryRecvError;

use super::{FOLDER, Frame, Order};
use crate::fence::Fence;
use crate::keeper::{Desk, Errand};
use crate::limits;
use crate::sources::Places;
use crate::state::State;

/// More than a screen can show.
const OPEN_ROWS: usize = 200;

/// The socket's file, which goes with the runtime.
struct Door {
    path: PathBuf,
    folder: State,
}

/// Must be called on a runtime. Where the state folder cannot be written, there is no `watch`.
pub(crate) fn listen(fence: &Arc<Fence>, desk: Desk, places: &Places, title: String) {
    let Ok(folder) = places.state().and_then(|state| State::open(state.join(FOLDER))) else {
        return;
    };
    let path = folder.path(&fence.audit.run);
    let Ok(listener) = UnixListener::bind(&path) else { return };
    let (door, fence) = (Arc::new(Door { path, folder }), fence.clone());
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(serve(
                    door.clone(),
                    fence.clone(),
                    desk.clone(),
                    title.clone(),
                    socket,
                ))),
                Err(_) => tokio::time::sleep(limits::ACCEPT_PAUSE).await,
            }
        }
    });
}

async fn serve(
    door: Arc<Door>,
    fence: Arc<Fence>,
    desk: Desk,
    title: String,
    mut socket: UnixStream,
) -> io::Result<()> {
    let (orders, mut frames) = socket.split();
    let mut orders = BufReader::new(orders).lines();
    // A read-only mount does not keep a sandboxed agent from connecting. To decide here takes what
    // `allow` takes, which is to write in the state folder.
    let mut challenge = [0; 16];
    aws_lc_rs::rand::fill(&mut challenge).map_err(|_| io::Error::other("no random bytes"))?;
    let challenge = hex::encode(challenge);
    frames.write_all(format!("{challenge}\n").as_bytes()).await?;
    tokio::time::timeout(limits::ACKNOWLEDGEMENT, orders.next_line()).await??;
    fs::remove_file(door.folder.path(&super::proof(&challenge)))?;

    let (attached, mut feed) = (fence.approvals.attach(), fence.audit.subscribe());
    let (mut ended, mut notice) = (fence.audit.recent.refusals(None), None);
    loop {
        loop {
            match feed.try_recv() {
                Ok(row) => ended.push(row),
                Err(TryRecvError::Lagged(count)) => {
                    notice = Some(format!("{count} requests went by unseen. The log has them."))
                }
                Err(_) => break,
            }
        }
        let frame = Frame {
            title: title.clone(),
            tally: fence.audit.tally(),
            open: fence
                .audit
                .exchanges()
                .iter()
                .filter_map(|exchange| exchange.row())
                .take(OPEN_ROWS)
                .collect(),
            ended: std::mem::take(&mut ended),
            question: attached.question(),
            held: desk.held(),
            notice: notice.take(),
        };
        let mut line = serde_json::to_vec(&frame)?;
        line.push(b'\n');
        // A `watch` that is stopped must not keep requests waiting.
        tokio::time::timeout(limits::ACKNOWLEDGEMENT, frames.write_all(&line)).await??;

        let Ok(order) = tokio::time::timeout(limits::WATCH_FRAME, orders.next_line()).await else {
            continue;
        };
        let Some(order) = order? else { return Ok(()) };
        let outcome = match serde_json::from_str(&order)? {
            Order::Accept(shown) => desk.ask(Errand::Accept(shown)).await,
            Order::Answer(id, choice) => {
                let Some(grant) = attached.answer(id, choice) else { continue };
                desk.ask(Errand::Save(grant.rule().clone()))
                    .await
                    .inspect(|_| attached.saved(grant))
            }
        };
        notice = Some(outcome.unwrap_or_else(|error| format!("That was not saved: {error:#}")));
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
