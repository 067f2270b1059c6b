#include "estimate/node.h"

#include "estimate/overheads.h"

namespace memplan {

PhaseBytes node_by_phase(const Job& job, const std::vector<RankUsage>& ranks) {
  PhaseBytes node{};
  for (std::size_t phase = 0; phase < node.size(); ++phase) {
    for (const RankUsage& rank : ranks) {
      const Bytes own = rank.host.phase_peaks[phase];
      if (own > 0)
        node[phase] += rank.kind.on_first_node * (own + beside_rank(job, rank.host, static_cast<Phase>(phase)));
    }
  }
  return node;
}

}  // namespace memplan
