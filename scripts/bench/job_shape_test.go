//go:build linux

package main

import (
	"bytes"
	"compress/flate"
	"fmt"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestNewInput_HasExactSizeAndDistinctOutput(t *testing.T) {
	for _, shape := range []jobShape{mainShape, smallShape} {
		jobNumbers := []int{0, 1, 4095, 4096, 65_536, 1_999_999}
		outputs := map[string]bool{}
		for _, jobNumber := range jobNumbers {
			input := shape.newInput(jobNumber)
			output := deriveOutputJSON(input.encodeJSON())
			outputs[output] = true
			assert.Equal(t, "input bytes", len(input.encodeJSON()), shape.inputBytes)
			assert.Equal(t, "output bytes", len(output), shape.textBytes+len(`""`))
			assert.NoError(t, input.checkOutput(output, nil))
			assert.Contains(t, "error for another job", fmt.Sprint(shape.newInput(jobNumber+1).checkOutput(output, nil)), "output: actual")
		}
		assert.Equal(t, "distinct outputs", len(outputs), len(jobNumbers))
	}
}

func TestNewInput_CompressesNoFurtherThanBase64(t *testing.T) {
	const jobCount = 100
	var compressed bytes.Buffer
	writer, err := flate.NewWriter(&compressed, flate.BestCompression)
	assert.NoError(t, err)
	for jobNumber := range jobCount {
		_, err := writer.Write(mainShape.newInput(jobNumber).encodeJSON())
		assert.NoError(t, err)
	}
	assert.NoError(t, writer.Close())

	// A base64 character holds 6 bits.
	minBytes := jobCount * mainShape.inputBytes * 74 / 100
	if compressed.Len() < minBytes {
		t.Errorf("compressed bytes: actual %d, expected at least %d", compressed.Len(), minBytes)
	}
}
