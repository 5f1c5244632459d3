#include "traffic/histogram.hpp"

#include <cmath>
#include <numeric>

namespace ulnet::traffic {
namespace {

std::uint64_t middle_of_bucket(std::size_t bucket) {
    const std::size_t shift = std::max<std::size_t>(bucket >> Histogram::precision_bits, 1) - 1;
    const std::uint64_t least = (bucket - (shift << Histogram::precision_bits)) << shift;
    return least + (std::uint64_t{1} << shift) / 2;
}

}  // namespace

double Histogram::mean() const noexcept {
    return empty() ? 0 : static_cast<double>(sum) / static_cast<double>(count);
}

std::uint64_t Histogram::percentile(double share) const noexcept {
    const double wanted = std::max(1.0, std::ceil(share * static_cast<double>(count)));
    std::uint64_t seen = 0;
    for (std::size_t bucket = 0; bucket < buckets.size(); ++bucket) {
        seen += buckets[bucket];
        if (static_cast<double>(seen) >= wanted) return std::min(middle_of_bucket(bucket), max);
    }
    return max;
}

void Histogram::merge(const Histogram& other) {
    buckets.resize(std::max(buckets.size(), other.buckets.size()));
    for (std::size_t i = 0; i < other.buckets.size(); ++i) buckets[i] += other.buckets[i];
    count += other.count;
    sum += other.sum;
    max = std::max(max, other.max);
}

Histogram Histogram::since(const Histogram& earlier) const {
    Histogram recent = *this;
    for (std::size_t i = 0; i < earlier.buckets.size(); ++i) {
        recent.buckets[i] -= earlier.buckets[i];
    }
    recent.count -= earlier.count;
    recent.sum -= earlier.sum;
    recent.max = recent.empty() ? 0 : recent.percentile(1);
    return recent;
}

Histogram LiveHistogram::read() const {
    Histogram copy{.sum = sum_.get(), .max = max_.get()};
    copy.buckets.reserve(buckets_.size());
    for (const Published& bucket : buckets_) copy.buckets.push_back(bucket.get());
    copy.count = std::accumulate(copy.buckets.begin(), copy.buckets.end(), std::uint64_t{0});
    return copy;
}

}  // namespace ulnet::traffic
