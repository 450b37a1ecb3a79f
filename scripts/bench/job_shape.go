//go:build linux

package main

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"

	"github.com/tidwall/gjson"
)

// jobShape is the size of a job's input and of its output.
type jobShape struct {
	// inputBytes is the length of the input's JSON encoding.
	inputBytes int
	// textBytes is the length of the input's text, which becomes the output.
	textBytes int
}

var (
	mainShape  = jobShape{inputBytes: 4096, textBytes: 2048}
	smallShape = jobShape{inputBytes: 256, textBytes: 200}
)

// jobInput is a job's input. The job's output is Text, so every system produces it by reading one member of the input.
type jobInput struct {
	Number  int    `json:"n"`
	Text    string `json:"text"`
	Padding string `json:"pad"`
}

// randomOffsetCount is prime, so that this many consecutive jobs have different offsets into getRandomText.
const randomOffsetCount = 1<<24 - 3

// getRandomText returns over 16 MiB of random base64 text. Inputs are slices of it, so they cost a producer nothing to
// generate. Two inputs overlap only if 16 MiB of other inputs lie between them, so no system gains by compressing them.
var getRandomText = sync.OnceValue(func() string {
	randomBytes := make([]byte, base64.RawURLEncoding.DecodedLen(randomOffsetCount+2*mainShape.inputBytes))
	_, _ = rand.NewChaCha8([32]byte{}).Read(randomBytes) // Read never fails.
	return base64.RawURLEncoding.EncodeToString(randomBytes)
})

func (s jobShape) newInput(jobNumber int) jobInput {
	randomByteCount := s.inputBytes - len(`{"n":,"text":"","pad":""}`) - len(strconv.Itoa(jobNumber))
	offset := jobNumber * s.inputBytes % randomOffsetCount
	randomText := getRandomText()[offset : offset+randomByteCount]
	return jobInput{Number: jobNumber, Text: randomText[:s.textBytes], Padding: randomText[s.textBytes:]}
}

func (in jobInput) encodeJSON() []byte {
	return fmt.Appendf(nil, `{"n":%d,"text":"%s","pad":"%s"}`, in.Number, in.Text, in.Padding)
}

// deriveOutputJSON returns the output of the job whose encoded jobInput is inputJSON.
func deriveOutputJSON(inputJSON []byte) string { return gjson.GetBytes(inputJSON, "text").Raw }

// checkOutput returns err if it is not nil, and otherwise an error unless outputJSON is the output for this input.
func (in jobInput) checkOutput(outputJSON string, err error) error {
	expected := `"` + in.Text + `"`
	if err == nil && outputJSON != expected {
		return fmt.Errorf("output: actual %.60q (%d bytes), expected %.60q (%d bytes)", outputJSON, len(outputJSON), expected, len(expected))
	}
	return err
}
