// Clocks a Verilated core against its external memory, behind the C interface that rtl.py calls.

#include <algorithm>
#include <memory>

#include "Vcore.h"
#include "cable.h"
#include "command_log.h"
#include "memory.h"
#include "verilated.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

constexpr int kResetCycles = 4;
constexpr int kRegisterTimeout = 1000;
constexpr int kHalfPeriodPs = 5000;

#ifdef LINK_WORD_BYTES
using LinkCable = Cable<sizeof(std::declval<Vcore>().link_0_tx_data), LINK_WORD_BYTES>;
constexpr int kLinks = 4;
#else
using LinkCable = Cable<1, 1>;
constexpr int kLinks = 0;
#endif

class Harness {
  public:
    // The end of a link that receives. Until a pod says otherwise, a chip's links loop back.
    struct Socket {
        LinkCable cable;
        Harness* sender;
        uint8_t *tx_start, *rx_start;
        void *tx_data, *rx_data;
    };

    // The chips that share this one's clock. Whatever clocks one clocks them all.
    std::vector<Harness*> pod{this};
    std::vector<Socket> sockets;
    Memory memory;
    std::optional<CommandLog> log;
    std::string error;

    Harness(uint32_t latency, std::optional<uint64_t> stall_seed, const char* wave)
        : memory(latency, stall_seed) {
        context_.threads(1);
        context_.randReset(2);
        context_.randSeed(1 + stall_seed.value_or(0) % 0x7FFFFFFE);
        context_.traceEverOn(wave != nullptr);
        core_ = std::make_unique<Vcore>(&context_);
#if VM_TRACE
        core_->trace(&trace_, 99);
        trace_.open(wave);
#endif
        Vcore& core = *core_;
        core.s_axil_awvalid = core.s_axil_wvalid = core.s_axil_arvalid = 0;
        core.s_axil_awprot = core.s_axil_arprot = 0;
        core.s_axil_bready = core.s_axil_rready = 1;
        core.s_axil_wstrb = 0xF;
#ifdef LINK_WORD_BYTES
#define SOCKET(k) \
    {{}, this, &core.k##_tx_start, &core.k##_rx_start, &core.k##_tx_data, &core.k##_rx_data}
        sockets = {SOCKET(link_0), SOCKET(link_1), SOCKET(link_2), SOCKET(link_3)};
#endif
        reset(kResetCycles);
    }

    ~Harness() {
        for (Harness* other : std::vector(pod)) {
            other->error = "a chip of the pod is closed";
            other->pod = {other};
        }
        enter();
        core_->final();
#if VM_COVERAGE
        if (const char* path = std::getenv("TPUKIT_COVERAGE")) context_.coveragep()->write(path);
#endif
#if VM_TRACE
        trace_.close();
#endif
    }

    // Verilator finds its context through a thread-local, and Python may call from any thread.
    void enter() { Verilated::threadContextp(&context_); }

    // The memory is reset too, and keeps its contents.
    void reset(int cycles) {
        Vcore& core = *core_;
        core.m_axi_awready = core.m_axi_wready = core.m_axi_arready = 0;
        core.m_axi_rvalid = core.m_axi_bvalid = core.m_axi_rid = core.m_axi_bid = 0;
        memory.reset();
        core.rst = 1;
        for (int k = 0; k < cycles; k++) clock();
        core.rst = 0;
    }

    bool irq() const { return core_->irq; }
    bool busy() const { return core_->events & 1; }
    uint64_t now() const { return now_; }

    uint64_t run(uint64_t limit) {
        uint64_t cycles = 0;
        for (; cycles < limit && !core_->irq; cycles++) tick();
        return cycles;
    }

    // With `watch`, it stops when another chip of the pod raises its irq.
    uint64_t advance(uint64_t limit, bool watch) {
        const auto ended = [&] {
            return std::count_if(pod.begin(), pod.end(), [](auto chip) { return chip->irq(); });
        };
        uint64_t cycles = 0;
        for (const auto before = ended(); cycles < limit && !(watch && ended() != before); cycles++)
            tick();
        return cycles;
    }

    void write_register(uint32_t offset, uint32_t value) {
        Vcore& core = *core_;
        core.s_axil_awaddr = offset;
        core.s_axil_wdata = value;
        core.s_axil_awvalid = core.s_axil_wvalid = 1;
        for (int k = 0; k < kRegisterTimeout; k++) {
            const bool address = core.s_axil_awready, data = core.s_axil_wready;
            const bool answered = core.s_axil_bvalid;
            tick();
            if (address) core.s_axil_awvalid = 0;
            if (data) core.s_axil_wvalid = 0;
            if (answered) return;
        }
        throw std::runtime_error("the core did not answer a register write");
    }

    uint32_t read_register(uint32_t offset) {
        Vcore& core = *core_;
        core.s_axil_araddr = offset;
        core.s_axil_arvalid = 1;
        for (int k = 0; k < kRegisterTimeout; k++) {
            const bool address = core.s_axil_arready, answered = core.s_axil_rvalid;
            const uint32_t value = core.s_axil_rdata;
            tick();
            if (address) core.s_axil_arvalid = 0;
            if (answered) return value;
        }
        throw std::runtime_error("the core did not answer a register read");
    }

  private:
    void tick() {
        for (Harness* chip : pod) chip->listen();
        for (Harness* chip : pod) chip->step();
    }

    void listen() {
        for (int k = 0; k < kLinks; k++) {
            Socket& socket = sockets[k];
            const Socket& far = socket.sender->sockets[k ^ 1];
            LinkCable::Phit phit{*far.tx_start};
            std::memcpy(phit.data.data(), far.tx_data, phit.data.size());
            phit = socket.cable.pass(phit);
            *socket.rx_start = phit.start;
            std::memcpy(socket.rx_data, phit.data.data(), phit.data.size());
        }
    }

    void step() {
        memory.step(*core_, now_++);
        if (log) log->step(core_->events, core_->started, core_->finished);
        clock();
    }

    void clock() {
        for (int level : {0, 1}) {
            core_->clk = level;
#ifdef LINK_WORD_BYTES
            core_->link_clk = level;
#endif
            core_->eval();
#if VM_TRACE
            trace_.dump(context_.time());
            context_.timeInc(kHalfPeriodPs);
#endif
        }
    }

    VerilatedContext context_;
    std::unique_ptr<Vcore> core_;
#if VM_TRACE
    VerilatedFstC trace_;
#endif
    uint64_t now_ = 0;
};

// The action's result, or -1 once any action has failed: the buses are then in no known state.
template <typename Action> int64_t guarded(Harness* harness, Action action) {
    if (!harness->error.empty()) return -1;
    try {
        harness->enter();
        return action();
    } catch (const std::exception& error) {
        harness->error = std::string(error.what()) + ", " + std::to_string(harness->now()) +
                         " cycles after reset";
        return -1;
    }
}

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT Harness* tpukit_open(uint32_t latency, bool stalls, uint64_t seed, const char* wave) {
    return new Harness(latency, stalls ? std::optional(seed) : std::nullopt, wave);
}

EXPORT void tpukit_close(Harness* harness) { delete harness; }

EXPORT const char* tpukit_error(Harness* harness) { return harness->error.c_str(); }

EXPORT bool tpukit_allocate(Harness* harness, uint64_t size) {
    try {
        harness->memory.resize(size);
        return true;
    } catch (const std::bad_alloc&) {
        return false;
    }
}

EXPORT void tpukit_move_memory(Harness* harness, uint32_t origin) {
    harness->memory.origin = origin;
}

EXPORT uint8_t* tpukit_memory(Harness* harness) { return harness->memory.data(); }

EXPORT int64_t tpukit_write_register(Harness* harness, uint32_t offset, uint32_t value) {
    return guarded(harness, [&] {
        harness->write_register(offset, value);
        return 0;
    });
}

EXPORT int64_t tpukit_read_register(Harness* harness, uint32_t offset) {
    return guarded(harness, [&] { return harness->read_register(offset); });
}

EXPORT int64_t tpukit_run(Harness* harness, uint64_t limit) {
    return guarded(harness, [&] { return harness->run(limit); });
}

EXPORT int64_t tpukit_advance(Harness* harness, uint64_t limit, bool watch) {
    return guarded(harness, [&] { return harness->advance(limit, watch); });
}

EXPORT int64_t tpukit_reset(Harness* harness, uint32_t cycles) {
    return guarded(harness, [&] { return harness->reset(cycles), 0; });
}

EXPORT void tpukit_join(Harness** chips, uint32_t count) {
    for (uint32_t k = 0; k < count; k++) chips[k]->pod.assign(chips, chips + count);
}

EXPORT int64_t tpukit_cable(Harness* harness, uint32_t link, uint32_t sender, uint32_t latency) {
    return guarded(harness, [&] {
        Harness::Socket& socket = harness->sockets.at(link);
        socket.sender = harness->pod.at(sender);
        socket.cable = {};
        socket.cable.resize(latency);
        return 0;
    });
}

EXPORT int64_t tpukit_damage(Harness* harness, uint32_t link, uint64_t one_in, uint64_t seed) {
    return guarded(harness, [&] { return harness->sockets.at(link).cable.damage(one_in, seed), 0; });
}

EXPORT int64_t tpukit_cut(Harness* harness, uint32_t link, bool cut) {
    return guarded(harness, [&] { return harness->sockets.at(link).cable.cut = cut; });
}

EXPORT int64_t tpukit_damaged(Harness* harness) {
    int64_t flits = 0;
    for (const auto& socket : harness->sockets) flits += socket.cable.damaged;
    return flits;
}

EXPORT bool tpukit_irq(Harness* harness) { return harness->irq(); }

EXPORT bool tpukit_busy(Harness* harness) { return harness->busy(); }

EXPORT void tpukit_reset_log(Harness* harness, bool enabled) {
    if (enabled) harness->log.emplace(8 * sizeof(std::declval<Vcore>().events));
    else harness->log.reset();
}

EXPORT const int64_t* tpukit_log(Harness* harness, uint64_t* count) {
    *count = harness->log ? harness->log->rows.size() : 0;
    return harness->log ? harness->log->rows.data() : nullptr;
}
