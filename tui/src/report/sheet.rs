//! Rows of typed values, which sort, and print as a table for people or as CSV for programs.

use std::cmp::Ordering;
use std::io::{self, Write};

use super::counters;
use crate::text::{self, Charset, NOT_MEASURED};

const GAP: &str = "  ";

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    NotMeasured,
    Text(String),
    /// A region's name, which a narrow table shortens.
    Name {
        name: String,
        indent: usize,
        remark: &'static str,
    },
    Id(u64),
    Count(u64),
    Time(u64),
    Bytes(u64),
    Share(f64),
    /// A counter's value and its unit.
    Amount(f64, String),
    CountChange(i128),
    TimeChange(i128),
    Flag(bool),
}

/// One value, with the names of its column.
#[derive(Clone, Debug)]
pub struct Field {
    /// Empty for a column that only tables have.
    key: &'static str,
    /// Empty for a column that only CSV has.
    heading: &'static str,
    value: Value,
    is_estimate: bool,
    may_be_more: bool,
}

pub fn field(key: &'static str, heading: &'static str, value: impl Into<Option<Value>>) -> Field {
    let value = value.into().unwrap_or(Value::NotMeasured);
    Field { key, heading, value, is_estimate: false, may_be_more: false }
}

impl Field {
    pub fn estimate(self, is_estimate: bool) -> Self {
        Self { is_estimate: is_estimate && self.value != Value::NotMeasured, ..self }
    }

    pub fn at_least(self, may_be_more: bool) -> Self {
        Self { may_be_more: may_be_more && self.value != Value::NotMeasured, ..self }
    }

    fn is_text(&self) -> bool {
        matches!(self.value, Value::Text(_) | Value::Name { .. })
    }

    fn for_people(&self, charset: Charset, cells: usize) -> String {
        let figure = match &self.value {
            Value::NotMeasured => NOT_MEASURED.into(),
            Value::Text(text) => charset.escape(text).into(),
            Value::Name { name, indent, remark } => {
                let name = charset.name(name, cells.saturating_sub(indent + remark.len()));
                format!("{}{name}{remark}", " ".repeat(*indent))
            }
            Value::Id(id) => id.to_string(),
            Value::Count(count) => text::full_count(*count),
            Value::Time(ns) => charset.duration(*ns),
            Value::Bytes(bytes) => text::bytes(*bytes),
            Value::Share(share) => text::percent(*share),
            Value::Amount(value, unit) => counters::spell(*value, unit, charset, text::full_count),
            Value::CountChange(change) => signed(*change, text::full_count),
            Value::TimeChange(change) => signed(*change, |ns| charset.duration(ns)),
            Value::Flag(flag) => flag.to_string(),
        };
        text::at_least(text::estimate(figure, self.is_estimate), self.may_be_more)
    }

    fn for_programs(&self) -> String {
        match &self.value {
            Value::NotMeasured => String::new(),
            Value::Text(text) | Value::Name { name: text, .. } => {
                let text = Charset::Utf8.escape(text);
                // A spreadsheet would run these as formulas.
                let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
                format!("{}{text}", if is_formula { "'" } else { "" })
            }
            Value::Id(number) | Value::Count(number) | Value::Time(number) => number.to_string(),
            Value::Bytes(bytes) => bytes.to_string(),
            Value::Share(share) => format!("{share:.6}"),
            Value::Amount(value, _) => value.to_string(),
            Value::CountChange(change) | Value::TimeChange(change) => change.to_string(),
            Value::Flag(flag) => flag.to_string(),
        }
    }

    /// Text from A to Z, figures from the largest down, and last what was not measured.
    fn order(&self, other: &Self) -> Ordering {
        let key = |field: &'_ Self| match field.value {
            Value::Id(number) | Value::Count(number) | Value::Time(number) => Some(number),
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        };
        match (&self.value, &other.value) {
            (Value::Text(a), Value::Text(b))
            | (Value::Name { name: a, .. }, Value::Name { name: b, .. }) => a.cmp(b),
            _ => key(other).cmp(&key(self)),
        }
    }
}

/// The difference of two figures, with its sign.
fn signed(change: i128, spell: impl Fn(u64) -> String) -> String {
    let size = spell(change.unsigned_abs() as u64);
    match change {
        0 => "0".into(),
        1.. => format!("+{size}"),
        _ => format!("-{size}"),
    }
}

pub struct Sheet {
    /// A row made of nothing, which names the columns even when there are no rows.
    columns: Vec<Field>,
    /// With the position that each had at first.
    rows: Vec<(usize, Box<[Field]>)>,
    left_out: usize,
}

impl Sheet {
    /// `fields` gives every item the same columns, and `blank` too. The first column names the row.
    pub fn new<T>(
        blank: T,
        items: impl IntoIterator<Item = T>,
        fields: impl Fn(T) -> Vec<Field>,
    ) -> Self {
        // A row that was built up in steps has as much room again to spare.
        let row = |item| fields(item).into_boxed_slice();
        let columns = fields(blank);
        Self { columns, rows: items.into_iter().map(row).enumerate().collect(), left_out: 0 }
    }

    /// Returns false if there is no such column.
    pub fn sort(&mut self, key: &str) -> bool {
        let Some(at) = self.columns.iter().position(|column| column.key == key) else {
            return false;
        };
        self.rows.sort_by(|(_, a), (_, b)| a[at].order(&b[at]));
        true
    }

    pub fn truncate(&mut self, top: Option<usize>) {
        let kept = top.unwrap_or(usize::MAX).min(self.rows.len());
        self.left_out += self.rows.drain(kept..).count();
    }

    /// Which item each row was made from.
    pub fn sources(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().map(|&(source, _)| source)
    }

    /// What the marks in the table mean, how many rows it lacks, and a `hint`.
    pub fn write_footer(&self, out: &mut impl Write, hint: Option<String>) -> io::Result<()> {
        let fields = || self.rows.iter().flat_map(|(_, fields)| fields);
        let parts = [
            fields().any(|field| field.is_estimate).then(|| "~ estimate.".into()),
            fields().any(|field| field.may_be_more).then(|| "+ at least.".into()),
            (self.left_out > 0).then(|| format!("{} more left out.", self.left_out)),
            hint,
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() { Ok(()) } else { writeln!(out, "{}", parts.join("  ")) }
    }

    /// The name comes last, where it has what is left of `cells`.
    pub fn write_table(
        &self,
        out: &mut impl Write,
        charset: Charset,
        cells: usize,
    ) -> io::Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut lines = vec![String::new(); 1 + self.rows.len()];
        let mut used = 0;
        for (at, column) in self.columns.iter().enumerate().skip(1) {
            if column.heading.is_empty() {
                continue;
            }
            let texts: Vec<_> = self.texts(at, charset, usize::MAX).collect();
            let width = texts.iter().map(|it| text::width(it)).max().unwrap_or(0);
            let pad = if column.is_text() { text::pad_right } else { text::pad_left };
            for (line, text) in lines.iter_mut().zip(&texts) {
                line.extend([&pad(text, width), GAP]);
            }
            used += width + GAP.len();
        }
        writeln!(out)?;
        let names = self.texts(0, charset, cells.saturating_sub(used));
        lines.iter().zip(names).try_for_each(|(line, name)| writeln!(out, "{line}{name}"))
    }

    /// A column's heading and values.
    fn texts(&self, at: usize, charset: Charset, cells: usize) -> impl Iterator<Item = String> {
        let values = self.rows.iter().map(move |(_, fields)| fields[at].for_people(charset, cells));
        [self.columns[at].heading.to_owned()].into_iter().chain(values)
    }

    pub fn write_csv(&self, out: &mut impl Write) -> io::Result<()> {
        // In memory first, since the crate hides the kind of an I/O error, and a closed pipe is one.
        let mut csv = csv::Writer::from_writer(Vec::new());
        let is_in_csv = |field: &&Field| !field.key.is_empty();
        csv.write_record(self.columns.iter().filter(is_in_csv).map(|column| column.key))?;
        for (_, fields) in &self.rows {
            csv.write_record(fields.iter().filter(is_in_csv).map(Field::for_programs))?;
        }
        csv.flush()?;
        out.write_all(csv.get_ref())
    }
}
