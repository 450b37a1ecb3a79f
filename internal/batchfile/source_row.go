package batchfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/holdfast/holdfast/internal/table"
	"github.com/holdfast/holdfast/job"
)

// convertRow returns the batch row for a parsed row of the file, or the reason why that row is invalid.
// For a direct model, an object without "messages" is reduced to its prompt column, and row.Source keeps the whole object.
func (s *Source) convertRow(parsed table.Row) (row job.Row, err error) {
	row = job.Row{ID: parsed.CustomID, Input: parsed.Value}
	if len(row.Input) > job.MaxBody {
		return row, fmt.Errorf("the row is %w", job.ErrTooLarge)
	}
	needsID := row.ID == "" && s.options.IDColumn != ""
	isNonEmptyString := len(parsed.Value) > len(`""`) && parsed.Value[0] == '"'
	if !needsID && (!s.requirements.hasDirectModel || isNonEmptyString) {
		return row, nil
	}

	value := gjson.ParseBytes(parsed.Value)
	if needsID {
		row.ID, err = s.findRowID(value)
		if err != nil {
			return row, err
		}
	}
	if !s.requirements.hasDirectModel {
		return row, nil
	}
	if !value.IsObject() {
		return row, validatePrompt(value)
	}
	messages := value.Get("messages")
	if messages.Exists() {
		return row, validateMessages(messages)
	}

	prompt, err := s.findPrompt(value)
	if err != nil {
		return row, err
	}
	row.Input = json.RawMessage(prompt.Raw)
	row.Source = parsed.Value
	return row, validatePrompt(prompt)
}

func validateMessages(messages gjson.Result) error {
	if !messages.IsArray() || !messages.Get("0").IsObject() {
		return errors.New(`"messages" must be a list of one or more objects such as {"role": "user", "content": "Hello"}`)
	}
	return nil
}

func validatePrompt(prompt gjson.Result) error {
	switch {
	case prompt.Type != gjson.String:
		return errors.New(`a model takes text, or an object with "messages": write one of those, or give the pipeline a prompt`)
	case strings.TrimSpace(prompt.Str) == "":
		return errors.New("the prompt is empty")
	}
	return nil
}

// isSameColumn compares two column names, ignoring case and surrounding spaces.
func isSameColumn(first, second string) bool {
	return strings.EqualFold(strings.TrimSpace(first), strings.TrimSpace(second))
}

func (s *Source) isIDColumn(name string) bool {
	return s.options.IDColumn != "" && isSameColumn(name, s.options.IDColumn)
}

// findRowID returns the value of the id column of row. A column with the exact name takes precedence over other spellings.
func (s *Source) findRowID(row gjson.Result) (string, error) {
	var id gjson.Result
	for name, value := range row.ForEach {
		if name.Str == s.options.IDColumn || !id.Exists() && s.isIDColumn(name.Str) {
			id = value
		}
	}

	switch {
	case !id.Exists():
		return "", fmt.Errorf("there is no column %q for --id-column", s.options.IDColumn)
	case id.Type == gjson.Number:
		return id.Raw, nil
	case strings.TrimSpace(id.Str) == "":
		return "", fmt.Errorf("the id in %q is empty, or is neither text nor a number", s.options.IDColumn)
	}
	return id.Str, nil
}

// findPrompt returns the value of the only column of row besides the id column, or else of its only column named "prompt".
// Its first success sets s.promptColumn.
func (s *Source) findPrompt(row gjson.Result) (gjson.Result, error) {
	var (
		prompt                         gjson.Result
		promptColumn                   string
		columnCount, promptColumnCount int
	)
	for name, value := range row.ForEach {
		if s.isIDColumn(name.Str) {
			continue
		}
		columnCount++
		isNamedPrompt := isSameColumn(name.Str, "prompt")
		if isNamedPrompt {
			promptColumnCount++
		}
		if columnCount == 1 || isNamedPrompt {
			promptColumn = name.Str
			prompt = value
		}
	}

	if columnCount != 1 && promptColumnCount != 1 {
		return prompt, errors.New(`cannot tell which column is the prompt: ` +
			`name one "prompt", or give the pipeline a prompt such as "{{.input.question}}"`)
	}
	if s.promptColumn == "" {
		s.promptColumn = promptColumn
	}
	return prompt, nil
}
