// The calls that XLA makes, in which an empty buffer stands for an argument that was left out, and
// those that direct.py makes.
#include <atomic>
#include <memory>
#include <thread>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "beam.h"
#include "blend.h"
#include "distances.h"
#include "halves.h"
#include "leading.h"
#include "listed.h"
#include "scan.h"
#include "search.h"
#include "sparse.h"
#include "terms.h"
#include "viterbi.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace {

using Any = ffi::AnyBuffer;
using Indices = ffi::Buffer<ffi::S32>;
using Bounds = ffi::Buffer<ffi::F32>;
using Table = ffi::Buffer<ffi::F64>;
constexpr size_t kLargePage = 1 << 21;
constexpr int64_t kSmallJob = 1 << 20;  // products, done before another thread would wake

template <class T, class Buffer>
T* data(const Buffer& buffer) {
  return buffer.element_count() ? static_cast<T*>(buffer.untyped_data()) : nullptr;
}

// Each task has fixed rows and sums of its own, so results do not depend on which thread takes it.
// No thread waits: the last task to finish completes the future.
template <class MakeWorker>
ffi::Future share_out(ffi::ThreadPool& pool, int64_t tasks, int64_t products,
                      MakeWorker make_worker) {
  auto next = std::make_shared<std::atomic<int64_t>>(0);
  ffi::CountDownPromise pending(tasks);
  ffi::Future done(pending);
  auto work = [=]() mutable {
    decltype(make_worker()) worker;
    for (int64_t task; (task = next->fetch_add(1)) < tasks; pending.CountDown()) {
      if (!worker) worker = make_worker();
      worker->run(task);
    }
  };
  const int64_t threads = std::min(tasks, products < kSmallJob ? 1 : pool.num_threads());
  for (int64_t helper = 1; helper < threads; ++helper) pool.Schedule(decltype(work)(work));
  work();
  return done;
}

// The same on threads of the call's own. It waits for the tasks, and not for a thread that was
// too slow in starting to get one.
struct OwnThreads {
  int64_t count;
};

template <class MakeWorker>
void share_out(OwnThreads threads, int64_t tasks, int64_t, MakeWorker make_worker) {
  struct Progress {
    std::atomic<int64_t> next{0}, done{0};
    std::atomic<bool> failed{false};
  };
  auto progress = std::make_shared<Progress>();
  auto work = [progress, tasks, make_worker] {
    decltype(make_worker()) worker;
    for (int64_t task; (task = progress->next.fetch_add(1)) < tasks; ++progress->done) {
      try {
        if (!worker) worker = make_worker();
        worker->run(task);
      } catch (const std::bad_alloc&) {
        progress->failed = true;
      }
    }
  };
  try {
    for (int64_t helper = 1; helper < std::min(tasks, threads.count); ++helper)
      std::thread(work).detach();
  } catch (const std::exception&) {  // those that did start do all the tasks
  }
  work();
  while (progress->done < tasks) std::this_thread::yield();
  if (progress->failed) throw std::bad_alloc();
}

// A worker that keeps nothing between its tasks.
template <class Body>
struct Each {
  explicit Each(Body body) : run(body) {}
  Body run;
};

// False if memory ran out. No exception may reach Python.
template <class Body>
bool succeeds(Body body) {
  try {
    return body(), true;
  } catch (const std::exception&) {
    return false;
  }
}

// Touching fresh memory in small pages can take longer than the search that fills it.
void ask_for_large_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (std::align(kLargePage, kLargePage, start, bytes))
    madvise(start, bytes / kLargePage * kLargePage, MADV_HUGEPAGE);
#endif
}

template <class T, int Packed, class Pool>
auto launch_as(Pool& pool, const Problem<T>& p) {
  auto spread = [&](int64_t count, auto body) {
    if constexpr (std::is_same_v<Pool, OwnThreads>)
      if (p.n_codes * p.d >= kSmallJob / 4)
        return share_out(pool, count, 0, [=] { return std::make_unique<Each<decltype(body)>>(body); });
    InTurn{}(count, body);
  };
  auto groups = std::make_shared<Groups<T, Packed>>(p.codebook, p.n_codes, p.d, p.order,
                                                    p.previous, p.gaps, spread);
  if (p.bounds && !p.previous)
    ask_for_large_pages(p.bounds, p.live * groups->padded * sizeof(float));
  std::fill(p.index + p.live * p.k, p.index + p.rows * p.k, 0);
  std::fill(p.distance + p.live * p.k, p.distance + p.rows * p.k, 0);
  return share_out(pool, p.tasks, p.live * p.n_codes * (p.d + 8),
                   [=] { return std::make_unique<Search<T, Packed>>(p, *groups); });
}

template <class T, class Pool>
auto launch(Pool& pool, const Problem<T>& p) {
  if (p.d < kShortFrom || p.is_small()) return launch_as<T, 1>(pool, p);
#ifdef JAXVQ_BYTES
  if (has_quad_products() && bytes_pay(p)) return launch_as<T, 4>(pool, p);
#endif
  return launch_as<T, 2>(pool, p);
}

// `index` and `bounds` share their memory with the last call's, when those are given.
// An `order` that starts with -1 is none.
ffi::Future search(ffi::ThreadPool pool, Any x, Any codebook, Indices live, Indices excluded,
                   Indices order, Any weight, Any previous, Indices, Bounds,
                   ffi::Result<Indices> index, ffi::Result<Any> distance,
                   ffi::Result<Bounds> bounds, ffi::Result<Any> mass, ffi::Result<Any> offset,
                   ffi::Result<Any> error, ffi::Result<Any> present, bool gaps) {
  auto typed = [&](auto zero) {
    using T = decltype(zero);
    const Problem<T> problem{
        index->dimensions()[0],
        *live.typed_data(),
        codebook.dimensions()[1],
        codebook.dimensions()[0],
        index->dimensions()[1],
        excluded.dimensions()[1],
        mass->dimensions()[0],
        gaps,
        data<T>(x),
        data<T>(codebook),
        data<int32_t>(excluded),
        order.element_count() && *order.typed_data() >= 0 ? order.typed_data() : nullptr,
        data<T>(weight),
        data<T>(previous),
        data<int32_t>(*index),
        data<T>(*distance),
        data<float>(*bounds),
        data<T>(*mass),
        data<T>(*offset),
        data<T>(*error),
        data<T>(*present)};
    return launch(pool, problem);
  };
  return x.element_type() == ffi::F64 ? typed(0.0) : typed(0.0f);
}

// Enough tasks to even out work that needs no sums.
int64_t spare_tasks(const ffi::ThreadPool& pool) {
  return 8 * std::max<int64_t>(1, pool.num_threads());
}

ffi::Future blend(ffi::ThreadPool pool, Any x, Any codebook, Any apart, Any surcharge, Any n,
                  ffi::Result<Indices> code, ffi::Result<Any> p, double tolerance) {
  auto typed = [&](auto zero) {
    using T = decltype(zero);
    const BlendProblem<T> q{x.dimensions()[0],
                            x.dimensions()[1],
                            codebook.dimensions()[0],
                            code->dimensions()[1],
                            spare_tasks(pool),
                            *data<T>(n),
                            tolerance,
                            data<T>(x),
                            data<T>(codebook),
                            data<T>(apart),
                            data<T>(surcharge),
                            data<int32_t>(*code),
                            data<T>(*p)};
    return share_out(pool, q.tasks, q.rows * q.n_codes * (q.d + 200),
                     [=] { return std::make_unique<Blend<T>>(q); });
  };
  return x.element_type() == ffi::F64 ? typed(0.0) : typed(0.0f);
}

ffi::Future leading(ffi::ThreadPool pool, Any x, Any weight, Any bias, ffi::Result<Indices> code,
                    ffi::Result<Any> height, double reach, bool pooled) {
  auto typed = [&](auto zero) {
    using T = decltype(zero);
    const LeadingProblem<T> q{x.dimensions()[0],
                              x.dimensions()[1],
                              weight.dimensions()[0],
                              code->dimensions()[1],
                              spare_tasks(pool),
                              T(reach),
                              pooled,
                              data<T>(x),
                              data<T>(weight),
                              data<T>(bias),
                              data<int32_t>(*code),
                              data<T>(*height)};
    const int64_t products = q.rows * q.n_codes * (q.d + 16);
    if constexpr (std::is_same_v<T, float>)
      if (q.d >= std::max(32, kShortFrom) && q.rows >= 256 && q.n_codes >= 16 * (q.pooled ? 8 : 32))
        return share_out(pool, q.tasks, products,
                         [=] { return std::make_unique<Leading<T, true>>(q); });
    return share_out(pool, q.tasks, products, [=] { return std::make_unique<Leading<T>>(q); });
  };
  return x.element_type() == ffi::F64 ? typed(0.0) : typed(0.0f);
}

ffi::Future listed(ffi::ThreadPool pool, Indices code, Any a, Any b, ffi::Result<Any> out,
                   int64_t wanted, int64_t n_codes) {
  auto typed = [&](auto zero) {
    using Product = ListedProduct<decltype(zero)>;
    const bool is_sum = out->dimensions().size() == 3;
    const Product product{
        Output(wanted),          code.dimensions()[0],
        code.dimensions()[1],    n_codes,
        b.dimensions()[1],       is_sum ? out->dimensions()[0] : spare_tasks(pool),
        code.typed_data(),       data<decltype(zero)>(a),
        data<decltype(zero)>(b), data<decltype(zero)>(*out)};
    return share_out(pool, product.tasks, 16 * product.rows * (product.d + 32),
                     [=] { return std::make_unique<Product>(product); });
  };
  return a.element_type() == ffi::F64 ? typed(0.0) : typed(0.0f);
}

ffi::Future sparse(ffi::ThreadPool pool, Any values, Indices columns, Indices starts, Indices stops,
                   Table table, ffi::Result<Table> products) {
  auto typed = [&](auto zero) {
    using Product = SparseProduct<decltype(zero)>;
    const Product product{products->dimensions()[0],    products->dimensions()[1],
                          data<decltype(zero)>(values), columns.typed_data(),
                          starts.typed_data(),          stops.typed_data(),
                          table.typed_data(),           products->typed_data()};
    return share_out(pool, (product.rows - 1) / Product::kTile + 1,
                     64 * product.rows * product.width,
                     [=] { return std::make_unique<Product>(product); });
  };
  return values.element_type() == ffi::F64 ? typed(0.0) : typed(0.0f);
}

template <class T, class Pool>
auto launch_beam(Pool& pool, const BeamProblem<T>& p) {
  return share_out(pool, (p.rows - 1) / p.kTile + 1, p.rows * p.padded * (p.d + 64),
                   [=] { return std::make_unique<BeamSearch<T>>(p); });
}

ffi::Future beam(ffi::ThreadPool pool, Any x, Any panels, Any lengths, Any products,
                 ffi::Result<Indices> events, int64_t width) {
  auto typed = [&](auto zero) {
    using T = decltype(zero);
    return launch_beam<T>(pool, {x.dimensions()[0], x.dimensions()[1], lengths.dimensions()[0],
                                 events->dimensions()[1], width, data<T>(x), data<T>(panels),
                                 data<T>(lengths), data<T>(products), events->typed_data()});
  };
  return x.element_type() == ffi::F64 ? typed(0.0) : typed(0.0f);
}

void put_in_groups(const void* codebook, int32_t* order, int bytes, int64_t n, int64_t d) {
  std::iota(order, order + n, 0);
  if (bytes == 8)
    arrange(static_cast<const double*>(codebook), d, order, n);
  else
    arrange(static_cast<const float*>(codebook), d, order, n);
}

ffi::Error group(Any codebook, ffi::Result<Indices> order) {
  put_in_groups(codebook.untyped_data(), order->typed_data(),
                ffi::ByteWidth(codebook.element_type()), codebook.dimensions()[0],
                codebook.dimensions()[1]);
  return ffi::Error::Success();
}

}  // namespace

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT XLA_FFI_Error* jaxvq_search(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_search, search,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Indices>()
                                  .Arg<Indices>()
                                  .Arg<Indices>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Indices>()
                                  .Arg<Bounds>()
                                  .Ret<Indices>()
                                  .Ret<Any>()
                                  .Ret<Bounds>()
                                  .Ret<Any>()
                                  .Ret<Any>()
                                  .Ret<Any>()
                                  .Ret<Any>()
                                  .Attr<bool>("gaps"));

EXPORT XLA_FFI_Error* jaxvq_blend(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_blend, blend,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Ret<Indices>()
                                  .Ret<Any>()
                                  .Attr<double>("tolerance"));

EXPORT XLA_FFI_Error* jaxvq_leading(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_leading, leading,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Ret<Indices>()
                                  .Ret<Any>()
                                  .Attr<double>("reach")
                                  .Attr<bool>("pooled"));

EXPORT XLA_FFI_Error* jaxvq_listed(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_listed, listed,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Indices>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Ret<Any>()
                                  .Attr<int64_t>("wanted")
                                  .Attr<int64_t>("n_codes"));

EXPORT XLA_FFI_Error* jaxvq_sparse(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_sparse, sparse,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Any>()
                                  .Arg<Indices>()
                                  .Arg<Indices>()
                                  .Arg<Indices>()
                                  .Arg<Table>()
                                  .Ret<Table>());

EXPORT XLA_FFI_Error* jaxvq_beam(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_beam, beam,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Arg<Any>()
                                  .Ret<Indices>()
                                  .Attr<int64_t>("width"));

EXPORT XLA_FFI_Error* jaxvq_group(XLA_FFI_CallFrame*);
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxvq_group, group, ffi::Ffi::Bind().Arg<Any>().Ret<Indices>());

// In these, `bytes` is the size of a value.
EXPORT int jaxvq_search_directly(const void* problem, int bytes, int count) {
  OwnThreads threads{count};
  auto typed = [&](auto zero) { launch(threads, load<Problem<decltype(zero)>>(problem)); };
  return succeeds([&] { bytes == 8 ? typed(0.0) : typed(0.0f); });
}

EXPORT int jaxvq_distances_directly(const void* problem, int bytes, int count) {
  auto typed = [&](auto zero) {
    const auto q = load<DistanceProblem<decltype(zero)>>(problem);
    share_out(OwnThreads{count}, q.tasks, 0,
              [=] { return std::make_unique<DistanceTable<decltype(zero)>>(q); });
  };
  return succeeds([&] { bytes == 8 ? typed(0.0) : typed(0.0f); });
}

EXPORT int jaxvq_halves_directly(const void* problem, int bytes, int count) {
  auto typed = [&](auto zero) {
    using Sums = HalfSums<decltype(zero)>;
    const auto sums = load<Sums>(problem);
    share_out(OwnThreads{count}, sums.tasks, 0, [=] { return std::make_unique<Sums>(sums); });
  };
  return succeeds([&] { bytes == 8 ? typed(0.0) : typed(0.0f); });
}

EXPORT int jaxvq_group_directly(const void* codebook, int32_t* order, int bytes, int n, int d) {
  return succeeds([&] { put_in_groups(codebook, order, bytes, n, d); });
}

EXPORT int jaxvq_terms_directly(const void* problem, int bytes, int count) {
  auto typed = [&](auto zero) {
    using Sums = TermSums<decltype(zero)>;
    const Sums sums{load<TermsProblem>(problem)};
    share_out(OwnThreads{count}, (sums.p.rows + Sums::kTile - 1) / Sums::kTile, 0,
              [=] { return std::make_unique<Sums>(sums); });
  };
  return succeeds([&] { bytes == 8 ? typed(0.0) : typed(0.0f); });
}

EXPORT int jaxvq_beam_directly(const void* problem, int bytes, int count) {
  OwnThreads threads{count};
  auto typed = [&](auto zero) { launch_beam(threads, load<BeamProblem<decltype(zero)>>(problem)); };
  return succeeds([&] { bytes == 8 ? typed(0.0) : typed(0.0f); });
}

EXPORT int jaxvq_scan_directly(const void* problem, int count) {
  const auto p = load<ScanProblem>(problem);
  auto with = [&](auto quads) {
    share_out(OwnThreads{count}, p.tasks(), 0, [=] { return std::make_unique<Scan<quads()>>(p); });
  };
#ifdef JAXVQ_BYTES
  if (has_quad_products()) return succeeds([&] { with(std::true_type{}); });
#endif
  return succeeds([&] { with(std::false_type{}); });
}

EXPORT int jaxvq_path_directly(const void* problem, int count) {
  const auto p = load<PathProblem>(problem);
  return succeeds([&] {
    share_out(OwnThreads{count}, (p.rows + LANES - 1) / LANES, 0,
              [=] { return std::make_unique<Viterbi>(p); });
  });
}

// The number of float32 lanes of the widest build that this processor runs.
EXPORT int jaxvq_widest() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) return 16;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
  return 4;
}
