#include "vk/reflection.hpp"

#include <algorithm>
#include <spirv/unified1/spirv.hpp11>
#include <unordered_map>

#include "support/fail.hpp"

namespace pumice::vk::detail {
namespace {

using spv::Op;

constexpr size_t kHeaderWords = 5;

void note_capability(spv::Capability capability, ShaderInterface& shader) {
  using enum spv::Capability;
  // These are newer than the SPIR-V headers that we require.
  constexpr uint32_t kBfloat16Type = 5116;
  constexpr uint32_t kBfloat16CooperativeMatrix = 5118;
  constexpr uint32_t kFloat16DotProduct = 6912;
  Features& needed = shader.features;
  switch (static_cast<uint32_t>(capability)) {
    case kBfloat16Type:
    case kBfloat16CooperativeMatrix: needed.cooperative_matrix_bfloat16 = true; return;
    case kFloat16DotProduct: needed.float16_dot_product = true; return;
    default: break;
  }
  switch (capability) {
    case StorageBuffer8BitAccess: needed.storage_8bit = true; break;
    case StorageBuffer16BitAccess: needed.storage_16bit = true; break;
    case Int8: needed.int8 = true; break;
    case Int16: needed.int16 = true; break;
    case Int64: needed.int64 = true; break;
    case Float16: needed.float16 = true; break;
    case Float64: needed.float64 = true; break;
    case GroupNonUniformArithmetic: needed.subgroup_arithmetic = true; break;
    case GroupNonUniformShuffle:
    case GroupNonUniformShuffleRelative: needed.subgroup_shuffle = true; break;
    case VulkanMemoryModel:
    case VulkanMemoryModelDeviceScope: needed.memory_model = true; break;
    case CooperativeMatrixKHR: needed.cooperative_matrix = true; break;
    case DotProduct:
    case DotProductInput4x8BitPacked: needed.integer_dot_product = true; break;
    // These need nothing enabled. Of float controls, those that `Features` names are checked by their
    // execution modes.
    case Matrix:
    case Shader:
    case GroupNonUniform:
    case GroupNonUniformVote:
    case GroupNonUniformBallot:
    case GroupNonUniformClustered:
    case GroupNonUniformQuad:
    case DenormPreserve:
    case SignedZeroInfNanPreserve:
    case RoundingModeRTE: break;
    default: shader.foreign_capability = static_cast<uint32_t>(capability);
  }
}

struct Member {
  uint32_t offset = 0;
  uint32_t matrix_stride = 0;
  bool is_row_major = false;
};

/// What is known about one id; which fields apply depends on what it names.
struct Facts {
  /// Of a type: its size in memory. Of a pointer type or a variable: that of what it points to.
  uint64_t bytes = 0;
  /// Of a constant.
  uint32_t value = 0;
  uint32_t rows = 0;
  uint32_t columns = 0;
  uint32_t array_stride = 0;
  std::unordered_map<uint32_t, Member> members;
  bool is_block = false;
  /// A storage block in the form that SPIR-V had before 1.3.
  bool is_old_storage_block = false;
  uint32_t set = 0;
  uint32_t binding = 0;
  /// Of a pointer into a storage buffer.
  std::optional<uint32_t> storage_binding;
};

/// One pass is enough: decorations precede types, and types and pointers precede their uses.
class Reader {
 public:
  explicit Reader(std::string_view name) : name_(name) {}

  ShaderInterface read(std::span<const uint32_t> words) {
    if (words.size() < kHeaderWords || words[0] != spv::MagicNumber) refuse("it is not SPIR-V");
    shader_.spirv = {.major_number = words[1] >> 16U, .minor_number = (words[1] >> 8U) & 0xffU};
    for (words = words.subspan(kHeaderWords); !words.empty();) {
      const size_t length = words[0] >> spv::WordCountShift;
      if (length == 0 || length > words.size()) refuse("its SPIR-V is cut short");
      operands_ = words.subspan(1, length - 1);
      last_ = static_cast<Op>(words[0] & spv::OpCodeMask);
      read_instruction(last_);
      words = words.subspan(length);
    }
    return finish();
  }

 private:
  [[noreturn]] void refuse(std::string_view reason) const {
    fail<ArgumentError>("cannot use the shader {}: {}", quote(name_), reason);
  }

  [[nodiscard]] uint32_t word(size_t index) const {
    if (index >= operands_.size()) refuse("its SPIR-V has an instruction that is cut short");
    return operands_[index];
  }
  Facts& id(size_t index) { return facts_[word(index)]; }

  void read_instruction(Op op) {
    switch (op) {
      case Op::OpCapability: note_capability(static_cast<spv::Capability>(word(0)), shader_); break;
      case Op::OpEntryPoint: read_entry_point(); break;
      case Op::OpExecutionMode:
      case Op::OpExecutionModeId: read_execution_mode(); break;
      case Op::OpDecorate: read_decoration(); break;
      case Op::OpMemberDecorate: read_member_decoration(); break;
      case Op::OpConstant:
      case Op::OpSpecConstant: id(1).value = word(2); break;
      case Op::OpVariable: read_variable(); break;
      case Op::OpAccessChain:
      case Op::OpInBoundsAccessChain:
      case Op::OpPtrAccessChain:
      case Op::OpCopyObject: id(1).storage_binding = id(2).storage_binding; break;
      case Op::OpStore:
      case Op::OpCopyMemory:
      case Op::OpAtomicStore:
      case Op::OpCooperativeMatrixStoreKHR: note_store(id(0)); break;
      case Op::OpAtomicFAddEXT:
      case Op::OpAtomicFMinEXT:
      case Op::OpAtomicFMaxEXT: note_store(id(2)); break;
      default:
        if (op >= Op::OpAtomicExchange && op <= Op::OpAtomicXor) note_store(id(2));
        read_type(op);
    }
  }

  void read_entry_point() {
    constexpr uint32_t kMain = 0x6e69616d;  // The letters, packed from the low byte up.
    has_main_ |= static_cast<spv::ExecutionModel>(word(0)) == spv::ExecutionModel::GLCompute &&
                 word(2) == kMain && word(3) == 0;
  }

  void read_execution_mode() {
    using enum spv::ExecutionMode;
    Features& needed = shader_.features;
    switch (static_cast<spv::ExecutionMode>(word(1))) {
      case LocalSize: shader_.group_size = {word(2), word(3), word(4)}; break;
      case LocalSizeId: refuse("its group size is not a literal; compile it for Vulkan 1.2 or earlier");
      case SignedZeroInfNanPreserve:
        needed.preserve_specials_float32 |= word(2) == 32;
        needed.preserve_specials_float16 |= word(2) == 16;
        break;
      case DenormPreserve: needed.preserve_subnormals_float16 |= word(2) == 16; break;
      case RoundingModeRTE:
        needed.round_to_even_float16 |= word(2) == 16;
        needed.round_to_even_float32 |= word(2) == 32;
        break;
      default: break;
    }
  }

  void read_decoration() {
    switch (static_cast<spv::Decoration>(word(1))) {
      case spv::Decoration::DescriptorSet: id(0).set = word(2); break;
      case spv::Decoration::Binding: id(0).binding = word(2); break;
      case spv::Decoration::ArrayStride: id(0).array_stride = word(2); break;
      case spv::Decoration::BufferBlock: id(0).is_old_storage_block = id(0).is_block = true; break;
      case spv::Decoration::Block: id(0).is_block = true; break;
      default: break;
    }
  }

  void read_member_decoration() {
    Member& member = id(0).members[word(1)];
    switch (static_cast<spv::Decoration>(word(2))) {
      case spv::Decoration::Offset: member.offset = word(3); break;
      case spv::Decoration::MatrixStride: member.matrix_stride = word(3); break;
      case spv::Decoration::RowMajor: member.is_row_major = true; break;
      default: break;
    }
  }

  void read_type(Op op) {
    switch (op) {
      case Op::OpTypeBool: id(0).bytes = 4; break;
      case Op::OpTypeInt:
      case Op::OpTypeFloat: id(0).bytes = word(1) / 8; break;
      case Op::OpTypeVector:
        id(0).rows = word(2);
        id(0).bytes = id(1).bytes * word(2);
        break;
      case Op::OpTypeMatrix:
        id(0).rows = id(1).rows;
        id(0).columns = word(2);
        id(0).bytes = id(1).bytes * word(2);
        break;
      case Op::OpTypeArray:
        id(0).bytes = std::max<uint64_t>(id(0).array_stride, id(1).bytes) * id(2).value;
        break;
      case Op::OpTypeStruct: id(0).bytes = struct_bytes(); break;
      case Op::OpTypePointer:
        id(0).bytes = id(2).bytes;
        id(0).is_block = id(2).is_block;
        id(0).is_old_storage_block = id(2).is_old_storage_block;
        break;
      default: break;
    }
  }

  uint64_t struct_bytes() {
    const auto& members = id(0).members;
    uint64_t end = 0;
    for (uint32_t index = 0; index + 1 < operands_.size(); ++index) {
      const Facts& type = id(index + 1);
      const auto found = members.find(index);
      if (found == members.end()) {
        end += type.bytes;  // Shared memory has no explicit layout.
        continue;
      }
      const Member& member = found->second;
      const uint64_t matrix_bytes =
          uint64_t{member.matrix_stride} * (member.is_row_major ? type.rows : type.columns);
      end = std::max(end, member.offset + std::max(type.bytes, matrix_bytes));
    }
    return end;
  }

  void read_variable() {
    const Facts& type = id(0);
    Facts& variable = id(1);
    const auto storage = static_cast<spv::StorageClass>(word(2));
    if (storage == spv::StorageClass::Workgroup) shader_.shared_bytes += type.bytes;
    if (storage == spv::StorageClass::PushConstant) shader_.push_bytes = (type.bytes + 3) / 4 * 4;
    if (storage != spv::StorageClass::StorageBuffer && storage != spv::StorageClass::Uniform &&
        storage != spv::StorageClass::UniformConstant) {
      return;
    }

    if (!type.is_block || variable.set != 0) {
      refuse("only single buffers in set 0 can be bound, and no images or arrays of buffers");
    }
    if (storage == spv::StorageClass::StorageBuffer || type.is_old_storage_block) {
      variable.storage_binding = variable.binding;
      shader_.storage_buffers = std::max(shader_.storage_buffers, std::min(variable.binding, 0xffffU) + 1);
    } else {
      if (uniform_binding_) refuse("it has more than one uniform block");
      uniform_binding_ = variable.binding;
      shader_.parameter_bytes = type.bytes;
    }
  }

  void note_store(const Facts& pointer) {
    // A binding past the mask is past every device's limit too, and is refused for that.
    if (pointer.storage_binding && *pointer.storage_binding < 64) {
      shader_.written_buffers |= uint64_t{1} << *pointer.storage_binding;
    }
  }

  ShaderInterface finish() {
    if (last_ != Op::OpFunctionEnd) refuse("its SPIR-V is cut short");
    if (!has_main_) refuse("it has no compute entry point called main");
    if (shader_.features.cooperative_matrix && !shader_.features.memory_model) {
      refuse("cooperative matrices need '#pragma use_vulkan_memory_model'");
    }
    if (uniform_binding_.value_or(shader_.storage_buffers) != shader_.storage_buffers) {
      refuse(text("its uniform block must be at binding {}, right after the storage buffers",
                  shader_.storage_buffers));
    }
    return shader_;
  }

  std::string_view name_;
  std::span<const uint32_t> operands_;
  Op last_ = Op::OpNop;
  std::unordered_map<uint32_t, Facts> facts_;
  std::optional<uint32_t> uniform_binding_;
  bool has_main_ = false;
  ShaderInterface shader_;
};

}  // namespace

ShaderInterface reflect(std::span<const uint32_t> spirv, std::string_view name) {
  return Reader(name).read(spirv);
}

void check_fits(const ShaderInterface& shader, const Capabilities& device, std::string_view name) {
  const auto at_most = [&](auto needed, auto limit, std::string_view what) {
    if (needed <= limit) return;
    fail<UnsupportedError>("the shader {} needs {} {}, but {} allows {}", quote(name), what, needed,
                           quote(device.name), limit);
  };
  const Limits& limits = device.limits;
  const auto [x, y, z] = shader.group_size;
  at_most(shader.spirv, device.spirv, "SPIR-V");
  at_most(shader.storage_buffers, limits.storage_buffers, "a storage-buffer count of");
  at_most(shader.push_bytes, limits.push_bytes, "a push-constant size of");
  at_most(shader.parameter_bytes, limits.parameter_bytes, "a uniform-block size of");
  at_most(shader.shared_bytes, limits.shared_bytes, "a shared-memory size of");
  at_most(x, limits.group_size[0], "a group width of");
  at_most(y, limits.group_size[1], "a group height of");
  at_most(z, limits.group_size[2], "a group depth of");
  at_most(x * y * z, limits.group_invocations, "a group size of");

  if (shader.foreign_capability) {
    fail<UnsupportedError>(
        "the shader {} declares the SPIR-V capability {}, which Pumice never enables; `pumice devices` lists "
        "the features that a shader may use",
        quote(name), *shader.foreign_capability);
  }
  const auto needed = list_features(shader.features);
  const auto offered = list_features(device.features);
  for (size_t index = 0; index < needed.size(); ++index) {
    if (needed[index].second && !offered[index].second) {
      fail<UnsupportedError>("the shader {} needs the feature {}, which {} lacks or has switched off",
                             quote(name), needed[index].first, quote(device.name));
    }
  }
}

}  // namespace pumice::vk::detail
