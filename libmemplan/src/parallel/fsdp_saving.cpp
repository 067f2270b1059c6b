#include "parallel/fsdp_saving.h"

#include <map>
#include <set>

#include "torch/ops.h"

namespace memplan {
namespace {

using StateDict = std::vector<Tensor>;

// The distributed writer takes this rank's shards to the host before it writes them.
void write_shards(const StateDict& shards) {
  StateDict copies;
  for (const Tensor& shard : shards) copies.push_back(to(shard, Place::host));
}

class Fsdp1Saver {
 public:
  Fsdp1Saver(const Job& job, Module& root, const FlatOf& flat_of, bool full)
      : root_(root),
        process_(root.process()),
        shards_(job.parallelism.shards()),
        // `rank0_only` means the first rank of each group that shards a copy.
        gathers_(process_.rank() % (shards_ > 1 ? shards_ : job.parallelism.processes()) == 0),
        flat_of_(flat_of),
        full_(full) {}

  void save_model(bool adapters_only) {
    StateDict entries;
    visit(root_, entries, adapters_only);
    unwritten_.clear();
    if (!full_) write_shards(entries);
  }

  void save_optimizer(const OptimizerState& optimizer) {
    StateDict entries;
    for (const Module* module : root_.modules()) {
      const FlatParameter* flat = flat_of_(*module);
      if (flat == nullptr || !flat->requires_grad()) continue;
      const Scoped label(process_.label, flat->label(Category::optimizer));
      const Tensor& shard = flat->shard();
      StateDict gathered;
      for (const DType dtype : optimizer.moments_of({shard.shape(), shard.dtype(), shard.place(), 0})) {
        gathered.push_back(empty(process_, {flat->numel()}, dtype, Place::card0, "gathered_state"));
      }
      for (const Tensor& whole : gathered) {
        if (!full_) entries.push_back(empty_beside(whole, shard.shape(), whole.dtype(), "state_dict"));
        if (full_ && gathers_) entries.push_back(to(whole, Place::host));
      }
    }
    if (!full_) write_shards(entries);
  }

 private:
  // A unit is gathered, in its stored dtype, for as long as those inside it are visited.
  void visit(Module& module, StateDict& entries, bool adapters_only) {
    const FlatParameter* flat = flat_of_(module);
    Tensor whole = flat != nullptr ? gather(*flat) : Tensor();
    const bool leaves_card = whole && full_ && flat->is_sharded();
    if (leaves_card) {
      if (gathers_) view_on_host(*flat, to(whole, Place::host));
      whole = {};
    }
    for (const auto& child : module.children()) visit(*child, entries, adapters_only);
    if (flat == nullptr) return;
    const Scoped label(process_.label, flat->label(Category::weights));
    for (const Parameter* parameter : flat->parameters()) {
      for (long user = 0; user < uses_of(*parameter); ++user) add_entry(*parameter, *flat, entries, adapters_only);
    }
    if (leaves_card && gathers_) scratch(gather(*flat));
  }

  void view_on_host(const FlatParameter& flat, Tensor copy) {
    const auto [known, added] = view_indices_.emplace(&flat, host_views_.size());
    if (added) host_views_.emplace_back();
    host_views_[known->second] = std::move(copy);
  }

  static long uses_of(const Parameter& parameter) {
    for (const auto& own : parameter.owner->own_parameters) {
      if (own.get() == &parameter) return own.use_count();
    }
    return 1;
  }

  void add_entry(const Parameter& parameter, const FlatParameter& flat, StateDict& entries, bool adapters_only) {
    const Shape& shape = parameter.value.shape();
    const DType dtype = flat.shard().dtype();
    if (full_ && !flat.is_sharded()) {  // NO_SHARD ignores `offload_to_cpu` and `rank0_only`
      entries.push_back(empty(process_, shape, dtype, result_place(flat.shard().place()), "state_dict"));
      return;
    }
    if (full_) {
      if (gathers_) entries.push_back(empty(process_, shape, dtype, Place::host, "state_dict"));
      return;
    }
    const Shape chunk = shape.with(0, ceil_div(shape[0], shards_));
    const Tensor entry = empty(process_, chunk, dtype, Place::card0, "state_dict");
    (adapters_only && !parameter.trained ? unwritten_ : entries).push_back(entry);
  }

  Tensor gather(const FlatParameter& flat) const {
    if (!flat.is_sharded()) return flat.shard();
    const Scoped label(process_.label, flat.label(Category::communication));
    const Tensor staged = to(flat.shard(), Place::card0);
    return empty(process_, {flat.numel()}, staged.dtype(), Place::card0, "gathered");
  }

  Module& root_;
  Process& process_;
  int shards_;
  bool gathers_;
  const FlatOf& flat_of_;
  bool full_;
  // The modules go on viewing the host's copy of each unit until their next forward pass.
  StateDict host_views_;  // not in the map, which would free them in the order of their addresses
  std::map<const FlatParameter*, std::size_t> view_indices_;
  StateDict unwritten_;
};

// One tensor at a time visits the card whole, and rank 0 keeps it on the host.
void gather_to_rank_zero(const ShardedParameter& member, DType dtype, Category category, StateDict& entries) {
  Process& process = member.shard.process();
  const Scoped label(process.label, {member.parameter->owner->scope(), category});
  const bool is_offloaded = !is_card(member.shard.place());
  const Tensor staged = is_offloaded ? empty_like(member.shard, dtype, Place::card0, "shard") : Tensor();
  const Tensor whole = empty(process, member.shape, dtype, Place::card0, "state_dict");
  if (process.rank() == 0) entries.push_back(to(whole, Place::host));
}

}  // namespace

void take_full_state_dict(const Job& job, Module& root, const FlatOf& flat_of) {
  Fsdp1Saver(job, root, flat_of, true).save_model(false);
}

void save_fsdp1(const Job& job, Module& root, const FlatOf& flat_of, const OptimizerState& optimizer,
                const Saving& saving) {
  const StateDictType type = job.parallelism.fsdp.state_dict_type;
  const bool full = type == StateDictType::full;
  if (saving.ends_whole && !full) take_full_state_dict(job, root, flat_of);
  if (type == StateDictType::local) return;
  Fsdp1Saver saver(job, root, flat_of, full);
  if (full) saver.save_model(false);
  if (saving.model_only) return;
  saver.save_model(job.lora.has_value());
  saver.save_optimizer(optimizer);
}

void save_fsdp2(const Job& job, std::span<const ShardedParameter* const> entries, const OptimizerState& optimizer,
                const Saving& saving) {
  if (entries.empty()) return;
  const bool full = job.parallelism.fsdp.state_dict_type == StateDictType::full;
  StateDict saved;
  if (full || saving.ends_whole) {
    for (const ShardedParameter* member : entries)
      gather_to_rank_zero(*member, member->shard.dtype(), Category::weights, saved);
    saved.clear();
  }
  if (saving.model_only) return;
  std::set<const ShardedParameter*> seen;
  // The model's second state dict is no larger than its first, nor, when it is sharded, than the optimizer's.
  for (const ShardedParameter* member : entries) {
    const Tensor& shard = member->shard;
    if (!member->parameter->trained) continue;
    if (!seen.insert(member).second) continue;
    std::vector<DType> dtypes = optimizer.moments_of(as_trained(*member->parameter, shard));
    if (dtypes.empty()) dtypes.push_back(shard.dtype());
    for (const DType dtype : dtypes) {
      if (full) gather_to_rank_zero(*member, dtype, Category::optimizer, saved);
      if (!full && is_card(shard.place())) saved.push_back(empty_like(shard, dtype, Place::host, "state_dict"));
    }
  }
}

}  // namespace memplan
