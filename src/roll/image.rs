//! An AMI, and when two of them are the same image.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    pub id: String,
    /// Absent if EC2 does not describe it.
    pub details: Option<ImageDetails>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ImageDetails {
    pub region: String,
    pub name: Option<String>,
    /// An account, or `amazon` for any of AWS's own, which differ between regions.
    pub owner: Option<String>,
    /// The image in another region from which it was copied.
    pub copy_of: Option<String>,
}

impl Image {
    /// Each region has ids of its own. A publisher gives an image the same name in all of them, and EC2 records what a
    /// copy was made from. Within one region, a name that comes back is a new build.
    pub fn is_same(&self, other: &Self) -> bool {
        let is_namesake = self.details.as_ref().zip(other.details.as_ref()).is_some_and(|(one, other)| {
            one.region != other.region && one.name.is_some() && (&one.name, &one.owner) == (&other.name, &other.owner)
        });
        is_namesake || self.lineage().any(|id| other.lineage().any(|theirs| id == theirs))
    }

    fn lineage(&self) -> impl Iterator<Item = &String> {
        self.details.iter().flat_map(|details| &details.copy_of).chain([&self.id])
    }
}

/// As people know it: `ami-0123 (its name)`.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)?;
        let name = self.details.as_ref().and_then(|details| details.name.as_ref());
        name.map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are the id, the region, the name, the owner and what it is a copy of.
    fn image(text: &str) -> Image {
        let word = |nth| text.split(' ').nth(nth).map(str::to_owned);
        let details = word(1).map(|region| ImageDetails { region, name: word(2), owner: word(3), copy_of: word(4) });
        Image { id: word(0).unwrap(), details }
    }

    #[test]
    fn an_image_is_the_same_by_its_id_its_publishers_name_or_what_it_was_copied_from() {
        for (one, other, is_same) in [
            ("ami-1", "ami-1", true),
            ("ami-1", "ami-2", false),
            ("ami-1 eu", "ami-2 us", false),
            ("ami-1 eu v7 ann", "ami-2 us v7 ann", true),
            ("ami-1 eu v7 ann", "ami-2 us v8 ann", false),
            ("ami-1 eu v7 ann", "ami-2 us v7 bob", false),
            ("ami-1 eu v7 ann", "ami-2 eu v7 ann", false),
            ("ami-1 eu v7 ann", "ami-2 us copy bob ami-1", true),
            ("ami-1 eu a ann ami-0", "ami-2 us b bob ami-0", true),
            ("ami-1 eu a ann ami-0", "ami-2 us b bob ami-9", false),
        ] {
            let (one, other) = (image(one), image(other));
            assert_eq!((one.is_same(&other), other.is_same(&one)), (is_same, is_same), "{one:?} and {other:?}");
        }
    }
}
