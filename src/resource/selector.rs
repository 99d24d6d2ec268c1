//! Label selectors, in the syntax of `kubectl -l`.

use crate::Error;

/// An object's labels, as names and values that each end in a NUL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Labels<'a>(pub(crate) &'a str);

impl<'a> Labels<'a> {
    pub(crate) fn iter(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let mut parts = self.0.split_terminator('\0');
        std::iter::from_fn(move || parts.next().zip(parts.next()))
    }

    pub(crate) fn get(self, wanted: &str) -> Option<&'a str> {
        self.iter().find_map(|(name, value)| (name == wanted).then_some(value))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Selector(Vec<(String, Test)>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Test {
    OneOf(Vec<String>),
    NoneOf(Vec<String>),
    Present,
    Absent,
    Above(i64),
    Below(i64),
}

impl Selector {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        Parser(text).selector().map_err(|expected| {
            Error::usage(format!(
                "the label selector {text:?} is not valid: expected {expected}, as in \
                 \"app=web,tier in (a,b),!legacy\""
            ))
        })
    }

    /// A selector's text, in the form that a manifest holds.
    #[cfg(feature = "webhooks")]
    pub(crate) fn expressions(text: &str) -> Result<Vec<kube::core::Expression>, Error> {
        use kube::core::Expression;
        let convert = |(name, test)| match test {
            Test::OneOf(values) => Ok(Expression::In(name, values.into_iter().collect())),
            Test::NoneOf(values) => Ok(Expression::NotIn(name, values.into_iter().collect())),
            Test::Present => Ok(Expression::Exists(name)),
            Test::Absent => Ok(Expression::DoesNotExist(name)),
            Test::Above(_) | Test::Below(_) => Err(Error::usage(format!(
                "the label selector {text:?} has `>` or `<`, which a webhook cannot use"
            ))),
        };
        Self::parse(text)?.0.into_iter().map(convert).collect()
    }

    /// The same text for the same requirements, however they were written. A holder's name is a hash of it.
    pub(crate) fn canonical(&self) -> String {
        let list = |values: &[String]| sorted(values.to_vec()).join(",");
        let write = |(name, test): &(String, Test)| match test {
            Test::OneOf(values) => format!("{name}={}", list(values)),
            Test::NoneOf(values) => format!("{name}!={}", list(values)),
            Test::Present => name.clone(),
            Test::Absent => format!("!{name}"),
            Test::Above(bound) => format!("{name}>{bound}"),
            Test::Below(bound) => format!("{name}<{bound}"),
        };
        sorted(self.0.iter().map(write).collect()).join(" ")
    }

    pub(crate) fn matches(&self, labels: Labels<'_>) -> bool {
        self.0.iter().all(|(name, test)| {
            let value = labels.get(name);
            let among = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == value);
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::OneOf(values) => among(values),
                Test::NoneOf(values) => !among(values),
                Test::Present => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    /// Each label that an object must have to match, with the values that it may have.
    pub(crate) fn required(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter_map(|(name, test)| match test {
            Test::OneOf(values) => Some((name.as_str(), values.as_slice())),
            _ => None,
        })
    }

    /// Each label that an object must have to match, where its values cannot be listed.
    pub(crate) fn present(&self) -> impl Iterator<Item = &str> {
        let needs_name = |test: &Test| matches!(test, Test::Present | Test::Above(_) | Test::Below(_));
        self.0.iter().filter(move |(_, test)| needs_name(test)).map(|(name, _)| name.as_str())
    }
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort_unstable();
    texts.dedup();
    texts
}

/// The text that is left. Its errors say what was expected.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn selector(mut self) -> Result<Selector, &'static str> {
        let mut requirements = Vec::new();
        while !self.0.trim().is_empty() {
            if !requirements.is_empty() && !self.eat(",") {
                return Err("a comma between requirements");
            }
            let negated = self.eat("!");
            let name = self.word();
            if name.is_empty() {
                return Err("a label name");
            }
            requirements.push((name.to_owned(), if negated { Test::Absent } else { self.test()? }));
        }
        Ok(Selector(requirements))
    }

    fn test(&mut self) -> Result<Test, &'static str> {
        if self.eat("!=") {
            return Ok(Test::NoneOf(vec![self.word().into()]));
        } else if self.eat("==") || self.eat("=") {
            return Ok(Test::OneOf(vec![self.word().into()]));
        } else if self.eat(">") {
            return self.word().parse().map(Test::Above).map_err(|_| "an integer after `>`");
        } else if self.eat("<") {
            return self.word().parse().map(Test::Below).map_err(|_| "an integer after `<`");
        }
        match self.word() {
            "" => Ok(Test::Present),
            "in" => self.values().map(Test::OneOf),
            "notin" => self.values().map(Test::NoneOf),
            _ => Err("`=`, `!=`, `in` or `notin` after a label name"),
        }
    }

    fn values(&mut self) -> Result<Vec<String>, &'static str> {
        if !self.eat("(") {
            return Err("values in parentheses");
        }
        let mut values = vec![self.word().to_owned()];
        while self.eat(",") {
            values.push(self.word().to_owned());
        }
        if self.eat(")") { Ok(values) } else { Err("a closing parenthesis") }
    }

    fn word(&mut self) -> &'a str {
        let text = self.0.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-_./".contains(c));
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        self.0 = rest;
        word
    }

    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_they_do_in_kubectl() {
        let labels = Labels("app\0web\0example.com/rank\x007\0empty\0\0");
        let matches = |text| Selector::parse(text).unwrap().matches(labels);
        for text in ["", " app = web ", "app==web,!x", "app in (a, web)", "x!=1", "x notin (1)", "empty="] {
            assert!(matches(text), "{text}");
        }
        for text in ["app=db", "!app", "x", "x=", "app notin(web)", "example.com/rank>7", "app<1"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn the_canonical_text_does_not_depend_on_order_spaces_or_spelling() {
        for text in ["a=1,b in (x,y),!c,d!=2", " d notin (2), !c, b in (y, x), a == 1,a in (1)"] {
            assert_eq!(Selector::parse(text).unwrap().canonical(), "!c a=1 b=x,y d!=2");
        }
    }

    #[test]
    fn a_bad_selector_says_what_was_expected() {
        for text in ["app=web,", "=web", "app web", "app in a", "app in (a", "a>b", "app:web", "!a=b"] {
            assert!(Selector::parse(text).unwrap_err().to_string().contains("expected"), "{text}");
        }
    }
}
