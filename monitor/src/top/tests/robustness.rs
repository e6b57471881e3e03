//! Any keys, any size, any names, any graph of waits.

use super::pictures::{self, deadlock, hung_job, node};
use super::*;
use crate::top::Theme;
use crate::top::text::{Line, Tone};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config() -> ProptestConfig {
    let failure_persistence = None;
    ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_screen_is_filled_exactly_and_only_with_text(
        which in 0..3usize,
        keys in "[1-6jkgGsSrbfn?p/\n\x1b]{0,12}",
        name in "[a-c 漢é\u{301}\x1b\x07\n\u{202e}]{0,90}",
        (width, height) in (0..200usize, 0..60usize),
    ) {
        let mut picture = [deadlock, hung_job, node][which]();
        picture.title.clone_from(&name);
        picture.tables.locks.iter_mut().for_each(|lock| lock.label.name.clone_from(&name));
        picture.tables.threads.iter_mut().for_each(|it| it.facts.name.clone_from(&name));
        picture.report.findings[0].verdict.summary.clone_from(&name);
        let mut state = open(picture);
        press(&mut state, &keys);
        let lines = screen::compose(&state, width, height);
        prop_assume!(width >= 40 && height >= 12);
        prop_assert_eq!(lines.len(), height);
        for line in lines {
            let ascii = Theme { colour: false, unicode: false }.spell(&line.text());
            prop_assert!(ascii.chars().all(|it| matches!(it, ' '..='~')), "{ascii:?}");
            prop_assert_eq!((line.width(), ascii.len()), (width, width));
        }
    }

    #[test]
    fn the_tree_has_every_awaited_lock_and_every_culprit(
        wants in proptest::collection::vec(proptest::option::of(0..8u64), 8),
        holders in proptest::collection::vec(proptest::option::of(0..8u32), 8),
    ) {
        let picture = pictures::of(|mut scene| {
            for (tid, want) in (101..).zip(&wants) {
                scene = scene.asleep(tid, 1.0);
                scene = want.iter().fold(scene, |scene, lock| scene.waits(tid, 10 + lock, 1.0));
            }
            wants.iter().flatten().unique().fold(scene, |scene, lock| match holders[*lock as usize] {
                Some(holder) => scene.holds(101 + holder, 10 + lock),
                None => scene.unknown_readers(10 + lock, 1),
            })
        });
        let sheet = View::Waits.sheet(&picture, Default::default());
        let tree = sheet.rows.iter().map(|row| sheet.row(row, &sheet.layout(200), 200).text()).join("\n");
        let locks = wants.iter().flatten().map(|lock| format!("lock{}", 10 + lock));
        for name in locks.chain(picture.culprits().map(|(id, _)| format!("{} CULPRIT", id.tid))) {
            prop_assert!(tree.contains(&name), "no {name} in\n{tree}");
        }
        prop_assert!(sheet.rows.iter().map(|row| &row.key).all_unique());
    }
}

#[test]
fn without_colour_no_tone_has_any() {
    use Tone::*;
    for tone in [Plain, Faint, Strong, Name, Code, Good, Bad, Heading, Alarm] {
        let style =
            Theme { colour: false, unicode: true }.paint(&Line::of(tone, "x")).spans[0].style;
        assert_eq!((style.fg, style.bg), (None, None));
    }
}
