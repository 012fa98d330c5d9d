#pragma once

#include <string>
#include <vector>

#include "rendezvousd/job/node_checks.hpp"

namespace dlaunch {

/// What the doctor found.
struct Diagnosis {
    std::vector<Member> nodes;
    std::vector<JobFinding> findings;
    /// "passed", "failed" or "skipped", and what the check said or why it did not run.
    std::string nccl_status = "skipped";
    std::string nccl_detail;

    [[nodiscard]] bool has_error() const;
};

[[nodiscard]] std::string diagnosis_as_text(const Diagnosis& diagnosis);
[[nodiscard]] std::string diagnosis_as_json(const Diagnosis& diagnosis);

}  // namespace dlaunch
