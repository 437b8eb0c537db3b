//! Runs a command on a pseudo-terminal, presses keys, and draws what it then shows as an SVG file.
//! docs/testing.md has the command behind `assets/screen.svg`.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser as _;
use portable_pty::{CommandBuilder, PtySize};
use vt100::{Color, Parser, Screen};

const CELL_WIDTH: u16 = 9;
const CELL_HEIGHT: u16 = 18;
const FOREGROUND: u32 = 0xd8dee9;
const BACKGROUND: u32 = 0x171b22;
const BASIC_COLOURS: [u32; 8] =
    [0x000000, 0xf0717a, 0x8fce8a, 0xe8c774, 0x79aef5, 0xcb9bf0, 0x62c6d4, 0xc0c5ce];

#[derive(clap::Parser)]
struct Arguments {
    #[arg(short, long)]
    output: PathBuf,
    #[arg(long, default_value_t = 100)]
    columns: u16,
    #[arg(long, default_value_t = 26)]
    rows: u16,
    /// How long to let it run before the keys
    #[arg(long, default_value_t = 10)]
    seconds: u64,
    #[arg(long, default_value = "")]
    keys: String,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { output, columns, rows, seconds, keys, command } = Arguments::parse();
    let size = PtySize { rows, cols: columns, ..PtySize::default() };
    let pty = portable_pty::native_pty_system().openpty(size)?;
    let mut command = CommandBuilder::from_argv(command.into_iter().map(Into::into).collect());
    command.cwd(std::env::current_dir()?);
    command.env("TERM", "xterm-256color");
    command.env("LC_ALL", "C.UTF-8");
    let mut child = pty.slave.spawn_command(command)?;

    let parser = Arc::new(Mutex::new(Parser::new(rows, columns, 0)));
    let (mut reader, sink) = (pty.master.try_clone_reader()?, Arc::clone(&parser));
    std::thread::spawn(move || {
        let mut bytes = [0; 4096];
        while let (Ok(length @ 1..), Ok(mut parser)) = (reader.read(&mut bytes), sink.lock()) {
            parser.process(&bytes[..length]);
        }
    });
    let mut keyboard = pty.master.take_writer()?;
    std::thread::sleep(Duration::from_secs(seconds));
    for key in keys.bytes() {
        keyboard.write_all(&[key])?;
        std::thread::sleep(Duration::from_millis(300));
    }
    let picture = svg(parser.lock().expect("the reader does not panic").screen())?;
    child.kill()?;
    Ok(std::fs::write(output, picture)?)
}

fn svg(screen: &Screen) -> Result<String, std::fmt::Error> {
    let (rows, columns) = screen.size();
    let (width, height) = ((columns + 2) * CELL_WIDTH, (rows + 1) * CELL_HEIGHT);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-size='15' \
         font-family='DejaVu Sans Mono, Menlo, Consolas, monospace'>\n\
         <rect width='100%' height='100%' rx='6' fill='#{BACKGROUND:06x}'/>\n"
    );
    for row in 0..rows {
        let cells: Vec<_> = (0..columns).filter_map(|column| screen.cell(row, column)).collect();
        let (mut x, y) = (CELL_WIDTH, row * CELL_HEIGHT + CELL_HEIGHT / 2);
        for run in cells.chunk_by(|a, b| look(a) == look(b)) {
            let (ink, paper, attributes) = look(run[0]);
            let width = run.len() as u16 * CELL_WIDTH;
            if paper != BACKGROUND {
                let place = format!("x='{x}' y='{y}' width='{width}' height='{CELL_HEIGHT}'");
                writeln!(svg, "<rect {place} fill='#{paper:06x}'/>")?;
            }
            let words: String = run
                .iter()
                .map(|cell| if cell.has_contents() { cell.contents() } else { " " })
                .collect();
            if !words.trim().is_empty() {
                // Browsers collapse ordinary spaces.
                let words = html_escape::encode_text(&words).replace(' ', "\u{a0}");
                let place = format!("x='{x}' y='{}' textLength='{width}'", y + 14);
                writeln!(svg, "<text {place} fill='#{ink:06x}'{attributes}>{words}</text>")?;
            }
            x += width;
        }
    }
    Ok(svg + "</svg>\n")
}

/// The colours of a cell's text and background, and its other attributes.
fn look(cell: &vt100::Cell) -> (u32, u32, &'static str) {
    let (ink, paper) = (rgb(cell.fgcolor(), FOREGROUND), rgb(cell.bgcolor(), BACKGROUND));
    let attributes = match (cell.bold(), cell.dim()) {
        (true, _) => " font-weight='bold'",
        (_, true) => " opacity='.6'",
        _ => "",
    };
    if cell.inverse() { (paper, ink, attributes) } else { (ink, paper, attributes) }
}

fn rgb(colour: Color, default: u32) -> u32 {
    let level = |step: u8| if step.is_multiple_of(6) { 0 } else { 55 + 40 * (step % 6) };
    let [red, green, blue] = match colour {
        Color::Default => return default,
        Color::Idx(index @ ..16) => return BASIC_COLOURS[usize::from(index % 8)],
        Color::Idx(index @ 232..) => [8 + 10 * (index - 232); 3],
        Color::Idx(index) => [36, 6, 1].map(|weight| level((index - 16) / weight)),
        Color::Rgb(red, green, blue) => [red, green, blue],
    };
    u32::from_be_bytes([0, red, green, blue])
}
