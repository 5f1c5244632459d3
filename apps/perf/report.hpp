#pragma once

#include <cstdio>

#include "perf/results.hpp"

namespace ulnet::perf {

/// Prints each run's rows as it ends, and at the end the JSON or CSV, if that was asked for. Then
/// the table goes to standard error.
class Report {
public:
    /// A cluster has a site for each rank.
    Report(const Options& options, std::vector<Site> sites);

    /// Complains of the run's failures too.
    void add(Measurement measurement);
    bool failed() const { return failed_; }
    /// Returns the exit status. `ending` is why the sweep did not get to its end.
    int finish(const Result<>& ending);

private:
    void print_heading(const Measurement& first) const;
    void print_rows(const Measurement& measurement) const;
    void print_outliers(const Measurement& measurement) const;
    std::string locate(const std::string& node) const;

    const Options& options_;
    std::vector<Site> sites_;
    std::FILE* table_;
    std::vector<Measurement> measurements_;
    bool failed_ = false;
};

/// Writes to standard output, and returns the exit status: a result that was lost is a failure.
int print_result(std::string_view text);

/// An error once a signal has asked the program to stop.
Result<> uninterrupted();

}  // namespace ulnet::perf
