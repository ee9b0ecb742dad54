//! Lays text out for a width. Everything that came from outside passes through `printable` here.

use comfy_table::{ContentArrangement, Table};
use console::Term;
use textwrap::{Options, WordSplitter};

use crate::roll::text::printable;

const USUAL_WIDTH: usize = 80;
const NARROWEST: usize = 40;
/// Stands for a space at which a line must not break. `printable` lets none through from outside.
const GLUE: char = '\x1f';

/// The terminal's width, or else `COLUMNS`, or else 80.
pub fn width_of(term: &Term) -> usize {
    let of_terminal = term.size_checked().map(|(_, columns)| usize::from(columns));
    of_terminal.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok()).unwrap_or(USUAL_WIDTH).max(NARROWEST)
}

pub struct Page {
    text: String,
    width: usize,
}

impl Default for Page {
    fn default() -> Self {
        Self::of_width(width_of(&Term::stdout()))
    }
}

impl Page {
    pub fn of_width(width: usize) -> Self {
        Self { text: String::new(), width }
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.wrap(0, 0, text.as_ref());
    }

    /// An entry of a list, whose further lines are indented more than its first.
    pub fn item(&mut self, indent: usize, text: impl AsRef<str>) {
        self.wrap(indent, indent + 2, text.as_ref());
    }

    /// Neither a name nor a `command` that fits on a line is ever broken, so that it can be copied.
    fn wrap(&mut self, first: usize, rest: usize, text: &str) {
        let glue = |(place, piece): (usize, &str)| match place % 2 == 1 && piece.len() + rest + 4 <= self.width {
            true => piece.replace(' ', &GLUE.to_string()),
            false => piece.to_owned(),
        };
        let text = Vec::from_iter(printable(text).split('`').enumerate().map(glue)).join("`");
        let (first, rest) = (" ".repeat(first), " ".repeat(rest));
        let options = Options::new(self.width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
        self.text += &textwrap::fill(&text, options.initial_indent(&first).subsequent_indent(&rest)).replace(GLUE, " ");
        self.text.push('\n');
    }

    /// On lines of its own. A long one is continued with backslashes before a flag, as a shell takes it.
    pub fn command(&mut self, command: &str) {
        let command = printable(command);
        // A quoted word may hold anything, and is not worth parsing for this.
        let separator = if command.contains('\'') || command.len() + 2 <= self.width { "\n" } else { " --" };
        let mut pieces = command.split(separator);
        let mut line = format!("  {}", pieces.next().unwrap_or_default());
        for flag in pieces {
            if line.len() + flag.len() + " -- \\".len() > self.width {
                self.text += &format!("{line} \\\n");
                line = "   ".to_owned();
            }
            line += &format!(" --{flag}");
        }
        self.text += &format!("{line}\n");
    }

    pub fn heading(&mut self, title: &str) {
        self.gap();
        self.line(format!("{title}:"));
    }

    /// One empty line, unless there is one already or nothing above.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// One with no items is left out.
    pub fn section(&mut self, title: &str, items: impl IntoIterator<Item = impl AsRef<str>>) {
        for (index, item) in items.into_iter().enumerate() {
            if index == 0 {
                self.heading(title);
            }
            self.item(2, item);
        }
    }

    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table
            .load_style(comfy_table::presets::NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(self.width.try_into().unwrap_or(u16::MAX))
            .set_header(header)
            .add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        if !table.is_empty() {
            self.gap();
            self.text += &format!("{}\n", table.trim_fmt());
        }
    }

    pub fn text(self) -> String {
        self.text
    }
}
