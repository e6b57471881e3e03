//! Gathers samples into families, for the encoder.

use monitor_core::observation::distribution::Distribution;
use prometheus::TextEncoder;
use prometheus::proto::{self, Metric, MetricFamily, MetricType};
use std::collections::BTreeMap;
use std::time::Duration;

/// Powers of four microseconds, which fall on edges of the kernel's buckets: 16 µs to 67 s.
const BOUNDS: std::ops::RangeInclusive<u32> = 2..=13;

/// A family's name and help.
pub type Family = (&'static str, &'static str);
type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Default)]
pub struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    /// A counter if the name ends in `_total`, and otherwise a gauge.
    pub fn add(&mut self, family: Family, labels: Labels, value: f64) {
        let mut metric = labelled(labels);
        if family.0.ends_with("_total") {
            let mut counter = proto::Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            self.push(family, MetricType::COUNTER, metric);
        } else {
            let mut gauge = proto::Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            self.push(family, MetricType::GAUGE, metric);
        }
    }

    pub fn add_histogram(&mut self, family: Family, labels: Labels, distribution: &Distribution) {
        let buckets = BOUNDS.map(|power| Duration::from_micros(4u64.pow(power))).map(|bound| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound.as_micros() as f64 / 1e6);
            bucket.set_cumulative_count(distribution.count_below(bound));
            bucket
        });
        let mut histogram = proto::Histogram::default();
        histogram.set_sample_count(distribution.count());
        histogram.set_sample_sum(distribution.total.as_secs_f64());
        histogram.set_bucket(buckets.collect());
        let mut metric = labelled(labels);
        metric.set_histogram(histogram);
        self.push(family, MetricType::HISTOGRAM, metric);
    }

    pub fn encode(self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&Vec::from_iter(self.0.into_values()))
    }

    fn push(&mut self, (name, help): Family, kind: MetricType, metric: Metric) {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(name.into());
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }
}

fn labelled(labels: Labels) -> Metric {
    let pairs = labels.iter().map(|(name, value)| {
        let mut pair = proto::LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value((*value).into());
        pair
    });
    Metric::from_label(pairs.collect())
}
