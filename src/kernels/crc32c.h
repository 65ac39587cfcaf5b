/* CRC-32C (Castagnoli), as in iSCSI and TFRecord. */
#ifndef KF_CRC32C_H
#define KF_CRC32C_H

#include "cpu.h"

uint32_t kf_crc32c(const uint8_t *data, size_t size);

#endif
