//! The screen of `watch`. All text from the proxy goes through [`inert`].

use fetchfence_policy::Inert;
use ratatui::Frame as Screen;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Paragraph, Row as TableRow, Table};

use super::board::Board;
use crate::approval::Question;
use crate::audit::{Row, Size, Verdict};
use crate::cli::counted;

pub(super) fn draw(screen: &mut Screen, board: &mut Board) {
    let area = screen.area();
    let width = usize::from(area.width.saturating_sub(2)).max(1);
    let takes_answers = board.takes_answers();
    let prompt = match (&mut board.reviewing, &board.now.question) {
        (Some(held), _) => {
            Some((" Held changes ", review(held, width, area.height.saturating_sub(6).into())))
        }
        (None, Some(question)) => Some((" Allow this? ", ask(question, takes_answers, width))),
        (None, None) => None,
    };
    let height = prompt.as_ref().map_or(0, |(_, lines)| lines.len() as u16 + 2);
    let [top, decision, requests, lower, bottom] =
        Layout::vertical([Length(1), Length(height), Fill(1), Fill(1), Length(1)]).areas(area);
    screen.render_widget(heading(board), top);
    if let Some((title, lines)) = prompt {
        screen.render_widget(
            Paragraph::new(lines).block(frame(title).border_style(Color::Yellow)),
            decision,
        );
    }
    draw_requests(screen, board, requests);
    let halves = [Fill(1), Fill(1)];
    let [blocks, hosts] =
        if area.width >= 110 { Layout::horizontal(halves) } else { Layout::vertical(halves) }
            .areas(lower);
    draw_blocks(screen, board, blocks);
    draw_hosts(screen, board, hosts);
    screen.render_widget(footing(board), bottom);
}

fn heading(board: &Board) -> Line<'static> {
    let Board { now, is_attached, .. } = board;
    let state = match (is_attached, now.title.is_empty()) {
        (true, _) => format!("{}: {}, {} open", now.title, now.tally, now.open.len()),
        (false, true) => "waiting for a `run` or `serve` to start".into(),
        (false, false) => format!("{} has ended: {}. Waiting for the next", now.title, now.tally),
    };
    Line::from(vec![" fetchfence ".bold().reversed(), " ".into(), inert(state)])
}

fn footing(board: &Board) -> Line<'static> {
    let mut spans = keys(&[("q", "quit")]);
    if !board.now.held.is_empty() {
        let held = format!("review {}", counted(board.now.held.len(), "held change"));
        spans.extend(keys(&[("t", &held)]).into_iter().map(Stylize::yellow));
    }
    spans.extend(board.now.notice.as_ref().map(inert));
    spans.into()
}

fn ask(question: &Question, takes_answers: bool, width: usize) -> Vec<Line<'static>> {
    let Question { attempt, why, grant, seconds_left, others, .. } = question;
    let always = ("a", "always");
    let offered = [("o", "once"), ("r", "for this run"), always, ("n", "no")];
    let offered: Vec<_> =
        offered.into_iter().filter(|key| question.can_be_saved || *key != always).collect();
    let mut choices = if takes_answers { keys(&offered) } else { Vec::new() };
    choices.push(format!("refused in {seconds_left} s").dim());
    choices.extend((*others > 0).then(|| format!("; {others} more waiting").dim()));
    // Whole, since the end of a long name is what says whose it is.
    let mut lines: Vec<_> =
        wrap(format!("Give {grant}?"), width).into_iter().map(Stylize::bold).collect();
    lines.extend([inert(attempt).into(), inert(why).dim().into(), choices.into()]);
    lines
}

/// Cuts `held` to the changes that fit whole, since only what was seen may be accepted.
fn review(held: &mut Vec<String>, width: usize, height: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    held.retain(|change| {
        let more = wrap(change, width);
        let fits = lines.len() + more.len() < height;
        lines.extend(more.into_iter().filter(|_| fits));
        fits
    });
    let accept = format!("accept {}", counted(held.len(), "change"));
    lines.push(keys(&[("y", &accept), ("n", "not now")]).into());
    lines
}

fn draw_requests(screen: &mut Screen, board: &Board, area: Rect) {
    let row = |(row, is_open): (&Row, bool)| {
        let (word, colour) = match row.verdict {
            _ if is_open => ("open", Color::Cyan),
            Verdict::Allow => ("allow", Color::Green),
            Verdict::Block if row.expected => ("block", Color::DarkGray),
            Verdict::Block => ("block", Color::Red),
            Verdict::WouldBlock => ("would", Color::Yellow),
        };
        TableRow::new([
            row.time.0.strftime("%T").to_string().dim().into(),
            word.fg(colour).into(),
            inert(&row.outcome).into(),
            inert(row.attempt()).into(),
            size(row.bytes_up),
            size(row.bytes_down),
        ])
    };
    // Idle tunnels must not push out all that is new.
    let open = board.now.open.iter().take(usize::from(area.height / 3)).map(|row| (row, true));
    let rows =
        open.chain(board.requests.iter().map(|row| (row, false))).take(area.height.into()).map(row);
    let mut widths = vec![Length(8), Length(5), Length(15), Fill(1)];
    widths.extend([Length(10); 2].into_iter().filter(|_| area.width >= 100));
    let header = header(&["UTC", "", "", "request"], &["up", "down"]);
    screen.render_widget(Table::new(rows, widths).header(header).block(frame(" Requests ")), area);
}

fn draw_blocks(screen: &mut Screen, board: &Board, area: Rect) {
    let width = usize::from(area.width.saturating_sub(2)).max(1);
    let lines = board.blocks.iter().take(area.height.into()).flat_map(|(row, count)| {
        let count = if *count > 1 { format!(" ×{count}") } else { String::new() };
        let first = Line::from(vec![
            inert(&row.outcome).red(),
            count.red(),
            " ".into(),
            inert(row.attempt()),
        ]);
        let rest = wrap(format!("{}. Fix: {}", row.detail, row.fix), width);
        [first].into_iter().chain(rest.into_iter().take(3).map(Stylize::dim))
    });
    screen.render_widget(Paragraph::new(lines.collect::<Vec<_>>()).block(frame(" Blocks ")), area);
}

fn draw_hosts(screen: &mut Screen, board: &Board, area: Rect) {
    let rows = board.hosts().into_iter().take(area.height.into()).map(|(host, traffic)| {
        let requests = Line::from(traffic.requests.to_string()).right_aligned();
        TableRow::new([inert(host).into(), requests, size(traffic.up), size(traffic.down)])
    });
    let table = Table::new(rows, [Fill(1), Length(8), Length(10), Length(10)]);
    let header = header(&["host"], &["requests", "up", "down"]);
    screen.render_widget(table.header(header).block(frame(" Hosts, since watch began ")), area);
}

fn header(words: &[&'static str], numbers: &[&'static str]) -> TableRow<'static> {
    let numbers = numbers.iter().map(|&title| Line::from(title).right_aligned());
    TableRow::new(words.iter().map(|&title| Line::from(title)).chain(numbers)).dim()
}

fn frame(title: &'static str) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Color::DarkGray)
        .title(title.bold().reset())
}

fn keys(keys: &[(&str, &str)]) -> Vec<Span<'static>> {
    keys.iter()
        .flat_map(|(key, meaning)| [format!("[{key}]").bold(), format!(" {meaning}  ").into()])
        .collect()
}

fn size(bytes: u64) -> Line<'static> {
    Line::from(Size(bytes).to_string()).right_aligned()
}

fn wrap(text: impl std::fmt::Display, width: usize) -> Vec<Line<'static>> {
    let characters: Vec<_> = Inert(text).to_string().chars().collect();
    characters.chunks(width).map(|line| String::from_iter(line).into()).collect()
}

fn inert(text: impl std::fmt::Display) -> Span<'static> {
    Inert(text).to_string().into()
}
