// Compute on Vulkan: devices, buffers, pipelines from GLSL, and commands that are recorded once and
// replayed, with barriers derived from what they read and write. docs/vulkan.md is the manual.
//
// Objects may be destroyed in any order and on any thread; each keeps alive what it needs, and nothing
// is freed while the GPU may use it.
#pragma once

#include <pumice/error.hpp>
#include <pumice/vk_capabilities.hpp>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

// A pointer to one of these is the Vulkan handle of that name, so Vulkan's headers are not needed.
struct VkInstance_T;
struct VkPhysicalDevice_T;
struct VkDevice_T;
struct VkQueue_T;
struct VkBuffer_T;
struct VkPipeline_T;

namespace pumice::vk {

namespace detail {
struct Bridge;
struct BufferState;
class Context;
struct DeviceState;
class Fence;
struct InstanceState;
struct PipelineState;
class Recorder;
struct StreamState;
}  // namespace detail

class Device;

/// The type of vkGetInstanceProcAddr.
using Loader = void (*(*)(VkInstance_T*, const char*))();

struct Options {
  /// Lowers every device to a profile of docs/vulkan.md, such as "floor"; "" leaves it as it is.
  /// When absent, PUMICE_PROFILE decides.
  std::optional<std::string> profile{};
  /// Names of fields of `Features`.
  std::vector<std::string> disabled_features{};
  /// Where compiled shaders persist; "" for nowhere. When absent, PUMICE_CACHE_DIR decides.
  std::optional<std::string> cache_folder{};
  /// Runs the validation layer and Pumice's own hazard checker. PUMICE_VALIDATE=1 does the same.
  bool validate = false;
  /// Passes the labels of dispatches on to debuggers and profilers. Validation implies it.
  bool debug_labels = false;
  /// The most bytes of buffers that one device may hold; 0 leaves that to the driver's budget.
  uint64_t memory_limit = 0;
  /// When null, the system's Vulkan loader is opened.
  Loader loader = nullptr;
};

// ---- Memory ----

enum class Memory : uint8_t {
  /// The fastest for shaders. It cannot be mapped.
  device,
  /// For the host to write in order and never read. It is on the device if all of that can be mapped.
  upload,
  /// For the host to read and write at full speed.
  host,
};

/// Bytes of a buffer. Like a span it owns nothing, but it stays valid when the Buffer is moved.
class PUMICE_API BufferRange {
 public:
  BufferRange() = default;
  /// From the start of the buffer.
  [[nodiscard]] uint64_t offset() const { return offset_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  /// Throws ArgumentError unless the part lies within this range.
  [[nodiscard]] BufferRange part(uint64_t offset, uint64_t size) const;

  /// Meaningful only while both buffers live, or a recording keeps them alive.
  bool operator==(const BufferRange&) const = default;

 private:
  friend detail::Bridge;
  friend class Buffer;
  BufferRange(detail::BufferState* buffer, uint64_t offset, uint64_t size)
      : buffer_(buffer), offset_(offset), size_(size) {}

  detail::BufferState* buffer_ = nullptr;
  uint64_t offset_ = 0;
  uint64_t size_ = 0;
};

/// The host's view of a buffer. Making one invalidates the bytes, and destroying it flushes them; one
/// that is kept across submissions needs those calls by hand. They cost nothing on coherent memory.
class PUMICE_API Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  /// Call after the host wrote, before submitting.
  void flush() const;
  /// Call after waiting, before the host reads.
  void invalidate() const;

 private:
  friend class Buffer;
  std::shared_ptr<detail::BufferState> buffer_;
  std::span<std::byte> bytes_;
};

struct MemoryRequirements {
  uint64_t size = 0;
  uint64_t alignment = 0;
  uint32_t memory_type_bits = 0;
};

/// Usable for storage, for parameters, and at both ends of a copy. It starts with undefined contents.
class PUMICE_API Buffer {
 public:
  Buffer() = default;
  /// The size may be 0. Throws DeviceError when memory runs out.
  Buffer(const Device& device, uint64_t size, Memory memory = Memory::device);
  /// A buffer without memory, to `bind` later.
  static Buffer unbound(const Device& device, uint64_t size);
  /// Refers to an application's buffer, which needs the usage flags for what is done with it and must
  /// outlive that work. Pumice neither maps nor destroys it.
  static Buffer adopt(const Device& device, VkBuffer_T* handle, uint64_t size);

  Buffer(Buffer&&) noexcept = default;
  Buffer& operator=(Buffer&&) noexcept = default;
  ~Buffer() = default;

  /// Places this buffer in `other`'s memory, `offset` bytes into `other`. A second bind is refused.
  void bind(const Buffer& other, uint64_t offset);

  [[nodiscard]] uint64_t size() const { return state_ ? size_ : 0; }
  /// Where the buffer starts in the allocation that it shares with others; 0 for the owner.
  [[nodiscard]] uint64_t offset() const;
  [[nodiscard]] MemoryRequirements requirements() const;
  [[nodiscard]] bool has_memory() const;
  [[nodiscard]] bool owns_memory() const;
  [[nodiscard]] VkBuffer_T* handle() const;

  [[nodiscard]] BufferRange range() const { return {state_.get(), 0, size()}; }
  [[nodiscard]] BufferRange range(uint64_t offset, uint64_t size) const { return range().part(offset, size); }
  /// Only for `Memory::upload` and `Memory::host`.
  [[nodiscard]] Mapping map() const;

 private:
  friend detail::Bridge;
  [[nodiscard]] detail::BufferState& state() const;
  std::shared_ptr<detail::BufferState> state_;
  uint64_t size_ = 0;
};

// ---- Pipelines ----

/// A compute shader with the entry point `main`. Its storage buffers are bindings 0 to N-1 of set 0, and
/// it may have one uniform block at binding N, and push constants. All that is read from the shader.
struct PipelineSource {
  /// Give one of these two.
  std::string glsl{};
  std::vector<uint32_t> spirv{};
  /// For errors, and the label of a dispatch that has none. Equal sources share the first one's name.
  std::string name{};
  /// 0 leaves it to the driver.
  uint32_t subgroup_size = 0;
  /// Cooperative matrices imply it. The group's width must then be a multiple of the subgroup size.
  bool full_subgroups = false;
  /// Lets a dispatch that costs more than `Limits::submission_cost` run in slices along y. Each group keeps
  /// its `gl_WorkGroupID`, but `gl_NumWorkGroups.y` is that of its slice.
  bool sliceable = false;
};

/// Copies share the pipeline.
class PUMICE_API Pipeline {
 public:
  [[nodiscard]] VkPipeline_T* handle() const;

 private:
  friend detail::Bridge;
  std::shared_ptr<const detail::PipelineState> state_;
};

// ---- Commands ----

struct Binding {
  BufferRange range;
  bool written = false;
};

/// Refused for a binding that the shader writes.
inline Binding read(BufferRange range) { return {.range = range, .written = false}; }
/// The shader may read it as well.
inline Binding write(BufferRange range) { return {.range = range, .written = true}; }

/// What moving a byte costs, where an operation costs 1.
inline constexpr double kCostPerByte = 8;

/// The arguments of one dispatch; they need not outlive the call that takes them.
struct Dispatch {
  const Pipeline& pipeline;
  /// One for each storage binding. A range may be empty if the shader then leaves it alone.
  std::vector<Binding> buffers{};
  /// For the uniform block, if the shader has one.
  BufferRange parameters{};
  /// At least the bytes of the shader's push constants.
  std::span<const std::byte> push{};
  /// With a 0 among them, nothing runs.
  std::array<uint32_t, 3> groups{1, 1, 1};
  /// An estimate: operations, plus `kCostPerByte` for each byte moved. `Split` and submissions go by it.
  double cost = 0;
  std::string_view label{};
};

/// Where work is cut into command buffers. The first ends once it has `first_commands` commands or
/// `first_cost`; each later one may take twice as much as the one before, up to the maxima.
struct Split {
  uint32_t first_commands = 16;
  uint32_t max_commands = 64;
  double first_cost = 1e10;
  double max_cost = 2e11;

  /// Cuts only where `Limits::submission_cost` demands it.
  static constexpr Split none() { return {UINT32_MAX, UINT32_MAX, 1e300, 1e300}; }
};

/// Work that the device has been given. Any thread may wait for it, and nobody has to. A
/// default-constructed one is done.
class PUMICE_API Submission {
 public:
  [[nodiscard]] bool done() const;
  /// Polls for up to 3 ms, then blocks. What the work wrote can then be read through a Mapping.
  void wait() const;

 private:
  friend detail::Bridge;
  std::shared_ptr<detail::Fence> fence_;
};

struct RecordingOptions {
  Split split{};
  /// Submits each command buffer as soon as it is cut, so the first run starts while it is recorded.
  /// Its inputs must be in place before the first command, and the first `submit` completes that run.
  bool run_while_recording = false;
  bool timestamps = false;
};

struct Timing {
  std::string label;
  /// From the start of the first dispatch.
  double start_microseconds = 0;
  double microseconds = 0;
};

/// Commands that act as if they ran in order, after everything submitted before. It keeps its buffers
/// and pipelines alive. Any thread may use it, one at a time.
class PUMICE_API Recording {
 public:
  explicit Recording(const Device& device, const RecordingOptions& options = {});
  Recording(Recording&&) noexcept;
  Recording& operator=(Recording&&) noexcept;
  ~Recording();

  /// Wrong arguments throw ArgumentError, and ones beyond the device's limits UnsupportedError; the
  /// recording is then as it was.
  void dispatch(const Dispatch& dispatch);
  /// The ranges must have one size and must not overlap.
  void copy(BufferRange from, BufferRange to);
  /// Repeats `word`. The offset and size must be multiples of 4.
  void fill(BufferRange range, uint32_t word);

  /// The first call ends the recording. Each later one replays it, after waiting for the run before if that
  /// is still going. That takes one vkQueueSubmit, unless it costs more than `Limits::submission_cost`.
  ///
  /// With `is_cancelled`, such a long run is kept only two submissions ahead of the device, and that is asked
  /// between them. Once it says yes, this waits for the device and throws CancelledError. It has no effect on
  /// a first run that began while it was recorded.
  Submission submit(const std::function<bool()>& is_cancelled = nullptr);

  /// Waits for the last run, and returns a timing for each dispatch. Needs `timestamps`.
  [[nodiscard]] std::vector<Timing> timings() const;
  /// Counts of "dispatches", "transfers", "barriers" (between commands) and "command_buffers".
  [[nodiscard]] std::map<std::string, int64_t> stats() const;

 private:
  [[nodiscard]] detail::Recorder& recorder() const;
  std::unique_ptr<detail::Recorder> recorder_;
};

struct StreamOptions {
  Split split{.first_cost = kCostPerByte * (1 << 20)};
  /// Staging memory is at most this many blocks of this size, allocated as they are needed.
  uint32_t staging_blocks = 2;
  uint64_t staging_block_bytes = 4 << 20;
};

/// One thread's commands that run once, in order. They may start at any time, and have all been
/// submitted after `flush`, which must come before a Recording or another thread relies on them.
class PUMICE_API Stream {
 public:
  /// Writes the bytes of the range that start at `offset` (from the range's start) into `bytes`.
  using Fill = std::function<void(uint64_t offset, std::span<std::byte> bytes)>;

  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Flushes.
  ~Stream();

  /// Calls `fill` for consecutive pieces before it returns; `fill` must not use the stream. Each piece
  /// starts at a multiple of `granule`, which must fit a staging block.
  void upload(BufferRange to, const Fill& fill, uint64_t granule = 256);
  void upload(BufferRange to, std::span<const std::byte> bytes);
  /// Flushes and waits.
  void download(BufferRange from, std::span<std::byte> bytes);

  /// `parameters`, if given, are copied to the thread's parameter buffer and fill the uniform block.
  void dispatch(const Dispatch& dispatch, std::span<const std::byte> parameters = {});
  void copy(BufferRange from, BufferRange to);
  /// Repeats `word`. The offset and size must be multiples of 4.
  void fill(BufferRange range, uint32_t word);

  /// Device memory from the thread's pool, to which it returns once neither host nor GPU uses it.
  Buffer workspace(uint64_t size);

  /// Submits what is pending, without waiting.
  Submission flush();
  /// Flushes, and frees the staging and parameter buffers once the GPU is done with them.
  void configure(const StreamOptions& options);

 private:
  friend detail::Bridge;
  explicit Stream(std::shared_ptr<detail::Context> context);
  std::unique_ptr<detail::StreamState> state_;
};

// ---- Devices ----

struct Handles {
  VkInstance_T* instance = nullptr;
  VkPhysicalDevice_T* physical_device = nullptr;
  VkDevice_T* device = nullptr;
  VkQueue_T* queue = nullptr;
  uint32_t queue_family = 0;
  /// Whoever submits to the queue holds this. When adopting, it may be null if nothing else submits
  /// while Pumice is in use.
  std::mutex* queue_mutex = nullptr;
  /// The `apiVersion` of the instance.
  Version vulkan{1, 1};
  /// When adopting, null means `Options::loader`.
  Loader loader = nullptr;
};

/// Copies share the device. All members are safe to call from several threads.
class PUMICE_API Device {
 public:
  /// The device that sessions use: it stays open, and is returned again, while anyone holds it and it
  /// has not been lost. `selection` is an index, a UUID or part of a name; if it is empty, PUMICE_DEVICE
  /// decides, and without that the best GPU is used.
  static Device shared(const std::string& selection = {});
  /// Works on an application's device and compute queue, which must outlive everything made from the
  /// result. Only the features in `enabled` are used.
  static Device adopt(const Handles& handles, const Features& enabled = {}, const Options& options = {});

  [[nodiscard]] const Capabilities& capabilities() const;
  [[nodiscard]] Handles handles() const;

  /// Cached in memory and on disk. Throws ArgumentError with the compiler's log for a faulty shader, and
  /// UnsupportedError for one beyond the capabilities.
  [[nodiscard]] Pipeline pipeline(const PipelineSource& source) const;
  /// Builds them in parallel, and calls `on_built` from those threads as each is done.
  [[nodiscard]] std::vector<Pipeline> pipelines(std::span<const PipelineSource> sources,
                                                const std::function<void()>& on_built = nullptr) const;

  /// The calling thread's stream. It lives until the thread ends or the last copy of the device goes.
  [[nodiscard]] Stream& stream() const;

  /// Frees what pools and caches hold idle, and the calling thread's staging memory.
  void trim() const;
  /// Counters by name; docs/vulkan.md lists them. Later releases may add more.
  [[nodiscard]] std::map<std::string, int64_t> stats() const;

  bool operator==(const Device&) const = default;

 private:
  friend detail::Bridge;
  explicit Device(std::shared_ptr<detail::DeviceState> state) : state_(std::move(state)) {}
  std::shared_ptr<detail::DeviceState> state_;
};

/// A connection to the Vulkan drivers, which owns the devices it opens. Instances share nothing.
class PUMICE_API Instance {
 public:
  /// Throws DeviceError if there is no loader or no usable device.
  explicit Instance(const Options& options = {});
  Instance(Instance&&) noexcept;
  Instance& operator=(Instance&&) noexcept;
  ~Instance();

  /// Every usable device, by index, without opening any.
  [[nodiscard]] const std::vector<Capabilities>& devices() const;
  /// The index that a selection means; see `Device::shared`.
  [[nodiscard]] size_t find(const std::string& selection = {}) const;

  /// Opens the device on first use.
  [[nodiscard]] Device device(const std::string& selection) const;
  /// The calling thread's active device, which is the default one until the thread activates another.
  [[nodiscard]] Device device() const;
  void activate(const std::string& selection);

 private:
  std::unique_ptr<detail::InstanceState> state_;
};

}  // namespace pumice::vk
